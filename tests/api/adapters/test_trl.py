import asyncio
import json
import pickle
import socket

import pytest

from swe_flywheel.adapters.client import Service, Unavailable
from swe_flywheel.adapters.trl import FlywheelEnvironment, dataset_rows
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from tests.api.rewards.test_workspace import FIX

CALL = f"<tool_call>\n{json.dumps({'name': 'bash', 'arguments': {'command': FIX}})}\n</tool_call>"


def coin_tosser():
    """Return a model and its tokenizer. Each of its replies is one token, the right call or "Done", by even chance."""
    import tokenizers
    import torch
    import transformers
    from trl.chat_template_utils import qwen2_5_chat_template

    letters = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(sorted(letters))}, []))
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<|im_end|>", pad_token="<pad>", chat_template=qwen2_5_chat_template
    )
    tokenizer.add_tokens([CALL, "Done"])
    replies = tokenizer.convert_tokens_to_ids([CALL, "Done"])
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes)
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for weight in (*model.model.layers.parameters(), model.lm_head.weight):
            weight.zero_()
        model.model.embed_tokens.weight[:] = torch.tensor([1.0, 0.0])
        model.model.embed_tokens.weight[replies] = torch.tensor([0.0, 1.0])
        model.lm_head.weight[replies, 0] = model.lm_head.weight[tokenizer.eos_token_id, 1] = 20
    return model, tokenizer, replies


@pytest.mark.slow
def test_its_trainer_learns_from_episodes_of_several_turns(api, service, task, tmp_path, monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    import datasets
    import trl

    model, tokenizer, (call, done) = coin_tosser()
    rows = dataset_rows(Service(), api.tasks_show(task)["split"])
    group = {"num_generations": 8, "per_device_train_batch_size": 8, "max_tool_calling_iterations": 2}
    plain = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "logging_steps": 1}
    trainer = trl.GRPOTrainer(
        model=model,
        environment_factory=FlywheelEnvironment,
        train_dataset=datasets.Dataset.from_list([row for row in rows if row["instance_id"] == task]),
        processing_class=tokenizer,
        args=trl.GRPOConfig(str(tmp_path / "trl"), max_steps=1, learning_rate=0.01, **group, **plain),
    )
    trainer.train()
    verdicts, logged = [rollout["verdict"] for rollout in api.rollouts_list()], trainer.state.log_history[0]
    assert len(verdicts) == 8 and set(verdicts) == {"pass", "fail"}
    assert logged["rewards/FlywheelEnvironment/mean"] == verdicts.count("pass") / 8
    assert logged["tools/failure_frequency"] == 0 and model.lm_head.weight[call, 0] > model.lm_head.weight[done, 0]


def test_a_bad_command_is_the_policys_fault_and_a_failed_grade_is_not(service, task, outage):
    environment = pickle.loads(pickle.dumps(FlywheelEnvironment(Service())))
    environment.reset(task)
    for command in ("\0", None, "x" * (33 << 20)):
        assert "nothing ran" in asyncio.run(environment.bash(command))
    assert asyncio.run(environment.get_reward()) == 0
    environment.reset(task)
    assert asyncio.run(environment.bash(FIX)) == "Exit status 0"
    with outage():
        assert asyncio.run(environment.get_reward()) is None


def test_an_unknown_task_has_no_reward(service, caplog):
    environment = FlywheelEnvironment()
    assert environment.reset("ffffffff") is None and asyncio.run(environment.get_reward()) is None
    assert "ffffffff" in caplog.text


def test_a_wrong_token_or_address_stops_the_trainer(service, task, monkeypatch):
    monkeypatch.setenv("FLYWHEEL_GRADER_TOKEN", "another")
    with pytest.raises(Unavailable, match="FLYWHEEL_GRADER_TOKEN"):
        FlywheelEnvironment().reset(task)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="flywheel grader"):
            FlywheelEnvironment(Service(f"http://127.0.0.1:{deaf.getsockname()[1]}")).reset(task)
