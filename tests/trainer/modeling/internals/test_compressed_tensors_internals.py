"""If this fails after an upgrade, the compressed-tensors package no longer reads the format as we write it."""

import pytest
import torch
import transformers

from swe_flywheel.trainer.modeling.internals.compressed_tensors_internals import is_compressed
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.quantize import layer_quantizers
from swe_flywheel.trainer.modeling.quantized_export import write_quantized_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("precision", ["fp8", "nvfp4"])
def test_the_package_reads_back_the_weights_that_we_rounded(spec, tmp_path, precision):
    write_quantized_model(spec.model, precision, tmp_path)
    assert is_compressed(transformers.AutoConfig.from_pretrained(tmp_path))
    loaded = load_model(str(tmp_path), "cpu")
    for name, quantize in layer_quantizers(load_model(spec.model, "cpu"), precision).items():
        assert torch.allclose(loaded.get_submodule(name).weight.float(), quantize().dequantized, rtol=0.02, atol=1e-4)
