"""The reward function, by itself and in TRL's trainer."""

import pickle
from types import SimpleNamespace

import pytest

from swe_flywheel import InputError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from tests.helpers import PRICES

EDIT = f"{PRICES}\n<<<<<<< SEARCH\n    return value\n=======\n    return min(value, high)\n>>>>>>> REPLACE"


def test_the_dataset_is_one_split_and_holds_no_answer(api, task):
    splits = {row["id"]: row["split"] for row in api.tasks_list() if not row["forgeable"]}
    for split in set(splits.values()):
        rows = api.reward_dataset(split=split, chat=False, as_is=True)
        assert [row["instance_id"] for row in rows] == [name for name in splits if splits[name] == split]
        for row in rows:
            shown = api.tasks_show(row["instance_id"])
            assert shown["statement"] in row["prompt"] and "<<<<<<< SEARCH" in row["prompt"]
            assert shown["id"] != task or ("def clamp" in row["prompt"] and "return high" not in row["prompt"])
    with pytest.raises(InputError, match="unknown split"):
        api.reward_dataset(split="dev")


def test_each_completion_gets_its_reward_or_none(api, task, gold, outage):
    reward = pickle.loads(pickle.dumps(api.reward_function("run", as_is=True)))
    digs = {"role": "assistant", "tool_calls": [{"function": {"name": "sh", "arguments": {"command": "git fsck"}}}]}
    answer = {"role": "assistant", "content": EDIT}
    completions = [f"```diff\n{gold}```", "I give up.", [answer], [digs, {"role": "tool", "content": ""}, answer], "4"]
    columns = {"instance_id": [task] * 4 + [None], "task": ["any"] * 5, "trainer_state": SimpleNamespace(global_step=3)}
    with outage():
        assert reward(prompts=[""] * 5, completions=completions, **columns) == [None] * 5
    assert reward(prompts=[""] * 5, completions=completions, **columns) == [1.0, 0.0, 1.0, 0.0, None]
    assert {rollout["author"] for rollout in api.rollouts_list()} == {"run@3"}
    with pytest.raises(InputError, match="instance_id"):
        reward(prompts=[""], completions=[""])


@pytest.mark.slow
def test_trl_learns_from_it(api, task, tmp_path, monkeypatch):
    """The model's whole vocabulary is a right edit and a refusal, so that a random one earns both rewards."""
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    import datasets
    import tokenizers
    import torch
    import transformers
    import trl

    words = {"<end>": 0, EDIT: 1, "No.": 2}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "No.")),
        eos_token="<end>",
        pad_token="<end>",
        chat_template="{% for message in messages %}{{ message.content }}{% endfor %}",
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=3, eos_token_id=0, **sizes))

    def chance_of_the_edit():
        return model(torch.tensor([[2]])).logits.softmax(-1)[0, -1, 1].item()

    before, rows = chance_of_the_edit(), api.reward_dataset(split=api.tasks_show(task)["split"], as_is=True)
    group = {"num_generations": 16, "per_device_train_batch_size": 16, "max_completion_length": 1}
    plain = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "logging_steps": 1}
    trainer = trl.GRPOTrainer(
        model=model,
        reward_funcs=api.reward_function("tiny", as_is=True),
        train_dataset=datasets.Dataset.from_list([row for row in rows if row["instance_id"] == task]),
        processing_class=tokenizer,
        args=trl.GRPOConfig(str(tmp_path / "trl"), max_steps=1, learning_rate=0.01, **group, **plain),
    )
    trainer.train()
    kept, logged = api.rollouts_list(), trainer.state.log_history[0]
    passed = sum(rollout["verdict"] == "pass" for rollout in kept)
    assert [rollout["author"] for rollout in kept] == ["tiny@0"] * 16 and 0 < passed < 16
    assert (logged["rewards/flywheel/mean"], logged["flywheel/error_rate"]) == (passed / 16, 0)
    assert chance_of_the_edit() > before
