"""If this fails after an upgrade, peft has changed the layout of an adapter's files."""

import copy

import peft
import pytest
import torch

from swe_flywheel.trainer.modeling.internals.peft_internals import read_lora

pytestmark = pytest.mark.slow


def test_the_updates_that_we_read_are_those_that_peft_merges(model, tmp_path):
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(copy.deepcopy(model), config)
    adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    merged = adapted.merge_and_unload()
    updates = read_lora(tmp_path, "cpu")
    assert len(updates) == 2 * 7
    for name, (down, up) in updates.items():
        assert torch.allclose(
            model.get_submodule(name).weight + up @ down, merged.get_submodule(name).weight, atol=1e-6
        )
