"""If one of these fails after an upgrade, torch has moved a private name that we use."""

import inspect

import pytest
import torch
from torch.distributed.elastic.rendezvous import dynamic_rendezvous

from swe_flywheel.trainer.modeling.internals.torch_internals import NO_SHARED_TCP_STORE, prepack_linear

pytestmark = pytest.mark.slow


@torch.no_grad()
def test_a_prepacked_layer_computes_what_it_did_before():
    # In float32, since not every CPU has the instructions for bfloat16.
    layer, inputs = torch.nn.Linear(16, 8), torch.randn(3, 16)
    expected = layer(inputs)
    assert prepack_linear(layer), "torch.ops.mkldnn has changed, so sampling on a CPU has silently become slower"
    assert torch.allclose(layer(inputs), expected, atol=1e-5)


def test_torchrun_still_reads_the_variable_that_keeps_its_tcp_store_closed():
    (variable,) = NO_SHARED_TCP_STORE
    assert variable in inspect.getsource(dynamic_rendezvous)
