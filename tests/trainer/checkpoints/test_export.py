import json

import pytest
import torch
from safetensors.torch import load_file

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import InputError
from tests.helpers import flywheel
from tests.repositories import write

pytestmark = pytest.mark.slow


def test_an_export_holds_packed_weights_and_is_not_overwritten(spec, tmp_path):
    api, out = Flywheel(tmp_path / "home"), tmp_path / "out"
    assert api.checkpoints_export(spec.model, out, precision="NVFP4")["bytes"]
    packed = load_file(out / "model.safetensors")["model.layers.0.mlp.up_proj.weight_packed"]
    assert (packed.dtype, packed.shape) == (torch.uint8, (32, 16))
    assert json.loads((out / "config.json").read_text())["quantization_config"]["ignore"] == ["lm_head"]
    with pytest.raises(InputError, match="not an empty folder"):
        api.checkpoints_export(spec.model, out, precision="fp8")


def test_a_bad_request_writes_nothing(spec, tmp_path):
    api = Flywheel(tmp_path / "home")
    for model, precision, message in [
        (spec.model, None, "--precision"),
        (spec.model, "int3", "fp8, nvfp4"),
        (str(tmp_path), "fp8", "cannot convert"),
    ]:
        with pytest.raises(InputError, match=message):
            api.checkpoints_export(model, tmp_path / "out", precision=precision)
    assert not list(tmp_path.glob("out*"))


def test_a_job_with_a_draft_and_rounded_weights_exports_its_adapter_and_draft(small_model, home, tmp_path, on_server):
    settings = f"""
        model = {{name = "{small_model}", context_tokens = 512, output_tokens = 16}}
        serving = {{speculation = "draft", draft_groups = 2, draft_tokens = 2, precision = "nvfp4"}}
        training = {{groups = 1, samples = 2, warm_start_examples = 0, calibration_tasks = 0, audit_every = 0}}
    """
    write(tmp_path, {"flywheel.toml": settings})
    trained, log = flywheel("train", "--steps", 2, "--as-is", "--home", home.path, cwd=tmp_path)
    assert trained["first_draft"]["epochs"] > 1 and "Failed to load" not in log
    assert all(
        step["kl"] < 0.01 and step["accepted_length"] >= 1 and step["draft_loss"] > 0 for step in trained["steps"]
    )
    api = Flywheel(home.path, config=tmp_path / "flywheel.toml")
    assert {"adapter", "draft"} < api.checkpoints_export(trained["checkpoint"], tmp_path / "out").keys()
