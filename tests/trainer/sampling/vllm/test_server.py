from pathlib import Path

import pytest

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.jobs.process import visible_gpus
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.trainer.sampling.hardware import Machine
from swe_flywheel.trainer.sampling.vllm.server import server_arguments


def arguments(lora_rank=16, **settings):
    return server_arguments("model", Settings(**settings), 9, Path("api"), lora_rank)


def test_a_server_takes_most_of_the_gpus_that_the_trainer_does_not_use():
    apart = arguments(sampler={"gpus": [0, 1]}, launcher={"gpus": [2]})
    assert {"--tensor-parallel-size=2", "--gpu-memory-utilization=0.9"} < set(apart)


@pytest.mark.parametrize(
    ("gpus", "launcher", "share"),
    [([0], {"work_pool": "gpus"}, 0.9), ([], {"gpus": [1]}, 0.9), ([1], {}, 0.9), ([1], {"processes": 2}, 0.4)],
)
def test_it_knows_which_gpus_are_its_own_when_one_side_names_none(gpus, launcher, share):
    assert f"--gpu-memory-utilization={share}" in arguments(sampler={"gpus": gpus}, launcher=launcher)


def test_a_server_leaves_most_of_a_shared_gpu_to_the_trainer():
    assert "--gpu-memory-utilization=0.4" in arguments()


@pytest.mark.parametrize(
    ("settings", "sleeps"),
    [
        ({}, True),
        ({"launcher": {"gpus": [1]}}, False),
        ({"training": {"max_staleness": 1}}, False),
        ({"sampler": {"sleep": False}}, False),
    ],
)
def test_it_may_sleep_only_on_a_gpu_that_it_takes_turns_on(monkeypatch, settings, sleeps):
    monkeypatch.setattr("swe_flywheel.trainer.sampling.vllm.server.this_machine", lambda: Machine(9.0, True, True))
    assert ("--enable-sleep-mode" in arguments(**settings)) == sleeps


def test_the_lora_rank_is_rounded_up_to_one_that_vllm_allows():
    assert "--max-lora-rank=32" in arguments(lora_rank=24)


def test_gpus_are_numbered_among_the_visible_ones(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert visible_gpus([0, 2]) == {"CUDA_VISIBLE_DEVICES": "4,7"}
    with pytest.raises(InputError, match="has only 3"):
        visible_gpus([3])
