"""Writing a model in low precision, in the compressed-tensors format that vLLM and transformers load."""

import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

from swe_flywheel.trainer.modeling.internals.compressed_tensors_internals import quantization_config, stored_tensors
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.quantize import layer_quantizers


def write_quantized_model(source: str, precision: str, folder: Path) -> None:
    """Write a quantized copy of the model `source`, with its tokenizer, to `folder`.

    Only the weights of linear layers are rounded. Activations, embeddings and the output head stay in bfloat16.
    """
    model = load_model(source, "cpu", torch.bfloat16)
    tensors = dict(model.state_dict())
    head = model.get_output_embeddings()
    head_name = next(name for name, module in model.named_modules() if module is head)
    if head.weight is model.get_input_embeddings().weight:
        del tensors[f"{head_name}.weight"]
    for name, quantize in layer_quantizers(model, precision).items():
        del tensors[f"{name}.weight"]
        for part, tensor in stored_tensors(quantize()).items():
            tensors[f"{name}.{part}"] = tensor.contiguous()
    model.config.quantization_config = quantization_config(precision, head_name)
    model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


class QuantizedCopies:
    """A sampler's temporary quantized copies: of its base model, and of the latest full weights."""

    def __init__(self, base: str, precision: str | None = None, parent: Path | None = None) -> None:
        self._base = base
        self._precision = precision
        self._folder = tempfile.TemporaryDirectory(dir=parent) if precision else None
        self._copies: dict[str, Path] = {}

    def path_of(self, source: str) -> str:
        """Return the quantized copy of a model, writing it if needed. With no precision, return `source` itself."""
        if not (self._precision and self._folder):
            return source
        if source not in self._copies:
            for outdated in self._copies.keys() - {self._base}:
                shutil.rmtree(self._copies.pop(outdated))
            folder = Path(tempfile.mkdtemp(dir=self._folder.name))
            write_quantized_model(source, self._precision, folder)
            self._copies[source] = folder
        return str(self._copies[source])
