import pytest
import torch
import transformers

from swe_flywheel.infra.settings.schema import ModelSettings
from swe_flywheel.trainer.job_folder import JobSpec
from tests.trainer.tiny import END, TEMPERATURE


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setenv("FLYWHEEL_DTYPE", "float32")


@pytest.fixture(scope="session")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=12, initializer_range=0.2, eos_token_id=END, tie_word_embeddings=True, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(ModelSettings().name).save_pretrained(folder)
    return JobSpec("policy", str(folder), None, 1, 0.01, 4, TEMPERATURE, 2.0, 0)
