"""If one of these fails after an upgrade, torchao has moved a prototype or changed a tensor subclass that we use."""

import pytest
import torch

from swe_flywheel.trainer.modeling.internals.torchao_internals import quantize_fp8, quantize_nvfp4

pytestmark = pytest.mark.slow
WEIGHT = torch.linspace(-1, 1, 4 * 32).view(4, 32).to(torch.bfloat16)


def test_fp8_has_a_code_for_each_value_and_a_scale_for_each_row():
    codes, scales, global_scale, dequantized = quantize_fp8(WEIGHT)
    assert (codes.dtype, codes.shape, scales.shape, global_scale) == (torch.float8_e4m3fn, (4, 32), (4, 1), None)
    assert torch.allclose(dequantized, WEIGHT.float(), atol=0.05)


def test_nvfp4_has_two_values_in_a_byte_and_a_scale_for_each_block():
    codes, scales, global_scale, dequantized = quantize_nvfp4(WEIGHT, WEIGHT.abs().max())
    assert (codes.dtype, codes.shape, scales.shape, global_scale.shape) == (torch.uint8, (4, 16), (4, 2), ())
    assert torch.allclose(dequantized, WEIGHT.float(), atol=0.2)
