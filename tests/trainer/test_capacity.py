"""What `doctor` says of a model on given GPUs. `benchmarks/gpu.py` checks the estimate against a real one."""

from pathlib import Path

import pytest

from swe_flywheel.api.machine import diagnose
from swe_flywheel.infra import doctor
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.trainer import capacity
from swe_flywheel.trainer.capacity import Resources, capacity_checks
from swe_flywheel.trainer.memory import ModelShape

QWEN3_4B = ModelShape(4_022_468_096, 36, 2560, 151936, 30720, 2_064_384, 73728)
GB = 10**9


def failures(settings, gpus=1, gpu_gb=85, disk_gb=1000, backend="vllm"):
    checks = capacity_checks(settings, backend, QWEN3_4B, Resources(gpus, gpu_gb * GB, disk_gb * GB))
    return {check.name: check.mend for check in checks if not check.ok}


@pytest.mark.parametrize(("name", "gpus"), [("one-gpu", 1), ("serving-gpu", 1), ("eight-gpus", 8)])
def test_the_examples_fit_the_gpus_that_they_are_for(name, gpus):
    assert not failures(load_settings(Path(__file__).parents[2] / "examples" / f"{name}.toml"), gpus)


def test_full_weights_beside_a_server_are_refused_with_changes_that_are_each_enough():
    advice = failures(Settings(training={"weights": "full"}, sampler={"sleep": False}))["training memory"]
    assert advice == 'set training.weights = "lora", or give launcher.gpus 2 GPUs'
    assert not failures(Settings(training={"weights": "full"}, launcher={"gpus": [0, 1]}), gpus=2)


def test_a_sleeping_server_leaves_room_for_a_step_but_not_for_what_the_job_keeps():
    assert failures(Settings(), gpu_gb=30).keys() == {"KV cache"}
    assert "memory between steps" in failures(
        Settings(training={"weights": "full"}, model={"context_tokens": 4096}), gpu_gb=80
    )


def test_what_runs_elsewhere_takes_no_memory_here():
    assert failures(Settings(sampler={"sleep": False}), gpu_gb=30).keys() == {"training memory", "KV cache"}
    assert not failures(Settings(launcher={"work_pool": "gpus"}), gpu_gb=30)
    assert not failures(Settings(), gpu_gb=30, backend="url")
    assert failures(Settings(), gpu_gb=30, backend="transformers").keys() == {"training memory"}


def test_a_missing_gpu_and_a_full_disk_are_refused():
    settings = Settings(training={"weights": "full"}, launcher={"gpus": [1, 2]})
    assert failures(settings, gpus=2, disk_gb=90).keys() == {"GPUs", "a job's files"}


@pytest.mark.slow
def test_the_shape_is_read_from_a_configuration_alone_and_doctor_fails_if_it_does_not_fit(tmp_path, monkeypatch):
    import transformers

    from swe_flywheel.trainer.modeling.shape import read_shape

    sizes = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_key_value_heads": 8}
    transformers.Qwen3Config(**sizes, tie_word_embeddings=True).save_pretrained(tmp_path)
    assert read_shape(str(tmp_path)) == QWEN3_4B

    monkeypatch.setattr(doctor, "check_machine", lambda _: (True, []))
    monkeypatch.setattr(capacity, "gpu_count", lambda: 1)
    home = Home(tmp_path / "home", Settings(model={"name": str(tmp_path)}))
    for gpu_gb, fits in ((85, True), (24, False)):
        monkeypatch.setattr(capacity, "gpu_bytes", lambda gpu_gb=gpu_gb: gpu_gb * GB)
        assert diagnose(home, cluster=False)["ok"] == fits
