"""Loading the model that a job trains, and writing its weights for a sampler."""

import re
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from swe_flywheel.trainer.job_folder import JobSpec, is_adapter
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.qat import round_attention, round_weights

_IN_ATTENTION = re.compile(r"attn|attention")
_FOLDED = "kv_b_proj"
"""vLLM folds this layer of latent attention into others when it loads a model, and would ignore its adapter."""


def load_trainable(spec: JobSpec) -> Any:
    """Load the job's starting model on the CPU, with full weights or an adapter to train.

    Full weights keep the format of their files, so they are only mapped, and a machine's ranks share that memory.
    The model stays in evaluation mode, since dropout would make its distribution differ from the sampler's.
    """
    start = Path(spec.adapter) if spec.adapter else None
    adapter = start if start and is_adapter(start) else None
    if spec.weights == "lora" and start == adapter:
        model = load_model(spec.model, "cpu")
        _round_like_sampler(model, spec, trainable=False)
        torch.manual_seed(spec.seed)
        return _load_adapter(model, adapter) if adapter else _add_adapter(model, spec.lora_rank)
    if adapter:
        model = load_model(spec.model, "cpu", torch.float32)
        _round_like_sampler(model, spec, trainable=False)  # The adapter was trained on the rounded weights.
        model = _load_adapter(model, adapter).merge_and_unload().requires_grad_(True)
    else:
        model = load_model(str(start or spec.model), "cpu", "auto")
    _round_like_sampler(model, spec, trainable=True)
    return model


def save_weights(model: Any, spec: JobSpec, weights: dict[str, torch.Tensor], folder: Path) -> None:
    """Write an adapter, or else a whole model that loads by itself, with its tokenizer."""
    if has_adapter(model):
        model.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
        return
    persistent = model.state_dict()
    buffers = {name: buffer.cpu() for name, buffer in model.named_buffers() if name in persistent}
    model.save_pretrained(folder, state_dict=weights | buffers)
    transformers.AutoTokenizer.from_pretrained(spec.model).save_pretrained(folder)


def has_adapter(model: Any) -> bool:
    """Say whether it is an adapter that is trained, and not the full weights."""
    return isinstance(model, peft.PeftModel)


def _add_adapter(model: Any, rank: int) -> Any:
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=_adapted_layers(model), task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config).eval()


def _adapted_layers(model: Any) -> list[str]:
    """Name the linear layers of the text decoder, or in a mixture of experts those of its attention.

    Given any other layer of such a model, peft also adapts the experts, in a fused form that our samplers cannot apply.
    """
    in_decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    names = [
        name
        for name, module in model.named_modules()
        if module in in_decoder
        and isinstance(module, torch.nn.Linear | transformers.Conv1D)
        and not name.endswith(_FOLDED)
    ]
    has_experts = any(".experts." in name for name, _ in model.named_parameters())
    return list(filter(_IN_ATTENTION.search, names)) if has_experts else names


def _load_adapter(model: Any, adapter: Path) -> Any:
    return peft.PeftModel.from_pretrained(model, str(adapter), is_trainable=True, torch_device="cpu").eval()


def _round_like_sampler(model: Any, spec: JobSpec, trainable: bool) -> None:
    if spec.precision:
        round_weights(model, spec.precision, trainable)
    if spec.fp8_attention:
        round_attention(model, scores=spec.fp8_attention == "scores", truncates=spec.fp8_truncates)
