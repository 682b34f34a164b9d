"""Run by vLLM's Python: `load_draft.py MODEL SPECULATIVE_CONFIG`. It loads a draft as vLLM does, with no kernel run."""

import json
import sys
import tempfile

import torch
from safetensors.torch import load_file
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model

if __name__ == "__main__":
    VllmConfig._validate_v1_model_runner = lambda _: None  # The runner that speculates needs a GPU.
    torch.accelerator.empty_cache = lambda: None  # As in its worker for CPUs.
    speculation = json.loads(sys.argv[2])
    config = EngineArgs(
        model=sys.argv[1], speculative_config=dict(speculation), enforce_eager=True
    ).create_engine_config()
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as folder:
        init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
        initialize_model_parallel(1, 1)
        draft = get_model(vllm_config=config, model_config=config.speculative_config.draft_model_config)
    saved, embedded = load_file(f"{speculation['model']}/model.safetensors"), draft.markov_embed(torch.tensor([5]))[0]
    assert torch.equal(embedded, saved["markov_head.markov_w1.weight"][5].to(embedded.dtype))
    print("loaded", type(draft).__name__, draft.model.confidence_head is not None)
