import pytest

from swe_flywheel.infra.settings.training import ModelSettings
from swe_flywheel.trainer.agents.edit import shown_examples
from swe_flywheel.trainer.job_folder import JobSpec
from swe_flywheel.verifiers.grading.cases import active_cases


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setenv("FLYWHEEL_DTYPE", "float32")


@pytest.fixture(scope="session")
def spec(tmp_path_factory):
    """A job on a tiny model with random weights and 12 tokens. It downloads a tokenizer, so its tests are slow."""
    import torch
    import transformers

    from tests.trainer.tiny import END, TEMPERATURE

    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=12, initializer_range=0.2, eos_token_id=END, tie_word_embeddings=True, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(ModelSettings().name).save_pretrained(folder)
    return JobSpec("policy", str(folder), None, 1, 0.01, 4, TEMPERATURE, 2.0, 0)


@pytest.fixture
def case(home):
    """A mutation task whose statement shows an example."""
    cases = active_cases(home.store, "default")
    return next(case for case in cases if case.task.kind == "mutation" and shown_examples(case))


@pytest.fixture
def fix(home, case):
    """A shell command that solves `case`."""
    return f"git apply <<'END'\n{home.blobs.get(case.task.gold_patch).decode()}END"
