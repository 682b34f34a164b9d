"""What each sampler supports, and how the trainer imitates its rounding."""

import sys
from itertools import product

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.sampling import capabilities
from swe_flywheel.trainer.sampling.capabilities import cache_truncates, serving_checks, unsupported_settings
from swe_flywheel.trainer.sampling.factory import choose_sampler_backend, open_sampler
from swe_flywheel.trainer.sampling.hardware import Machine
from tests.helpers import open_home
from tests.repositories import write

URL = "http://127.0.0.1:1/v1"
FP8_WAYS = [
    {"fp8_attention": attention, "fp8_truncates": truncates}
    for attention, truncates in product([None, False, True], repeat=2)
]


@pytest.mark.parametrize(
    ("backend", "machine", "refused"),
    [
        ("transformers", Machine(9.0, True, True), {"prefill_delay_ms", "kv_budget", "kv_cache"}),
        ("vllm", Machine(0, True, True), {"speculation", "precision"}),
        ("vllm", Machine(0, False, True), {"speculation", "precision", "kv_cache"}),
        ("vllm", Machine(7.5, True, True), {"kv_cache"}),
        ("vllm", Machine(9.0, False, True), set()),
        ("url", Machine(0, False, False), {"prefill_delay_ms", "speculation", "precision"}),
    ],
)
def test_what_each_sampler_cannot_do(backend, machine, refused):
    assert unsupported_settings(backend, machine).keys() == refused


def test_an_unsupported_setting_is_refused_before_a_model_loads(tmp_path):
    with pytest.raises(InputError, match=r"serving\.kv_cache does not work with the transformers sampler"):
        open_sampler("none", open_home(tmp_path, serving={"kv_cache": "FP8"}, sampler={"backend": "transformers"}))


@pytest.mark.slow
def test_doctor_names_an_unsupported_setting(tmp_path):
    settings = 'sampler.backend = "transformers"\nserving = {kv_cache = "fp8", speculation = "Off"}'
    checks = Flywheel(tmp_path, config=write(tmp_path, {"a.toml": settings}) / "a.toml").doctor()["checks"]
    (check,) = (check for check in checks if check["name"] == "serving: transformers")
    assert not check["ok"] and "speculation" in check["detail"] and "remove serving.kv_cache" in check["mend"]


@pytest.mark.parametrize(
    ("sampler", "ok", "installed"),
    [
        ({"backend": "transformers"}, True, False),
        ({"backend": "vllm"}, False, False),
        ({"backend": "vllm", "python": sys.executable}, True, True),
    ],
)
def test_doctor_says_when_vllm_is_not_installed(monkeypatch, tmp_path, sampler, ok, installed):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(capabilities, "this_machine", lambda: Machine(0, True, True))
    monkeypatch.setitem(sys.modules, "vllm", None)
    settings = Settings.model_validate({"sampler": sampler})
    (check,) = (
        check for check in serving_checks(settings, choose_sampler_backend(settings)) if check.name == "serving: vllm"
    )
    assert (check.ok, "not installed" not in check.detail, "needs a GPU" not in check.mend) == (ok, installed, ok)


@pytest.mark.parametrize(
    ("capability", "url", "setting", "truncates"),
    [
        (0, None, None, True),
        (9, None, None, False),
        (0, URL, None, False),
        (0, URL, True, True),
        (0, None, False, False),
    ],
)
def test_the_trainer_truncates_for_our_own_server_on_a_cpu_or_if_set(monkeypatch, capability, url, setting, truncates):
    monkeypatch.setattr(capabilities, "this_machine", lambda: Machine(capability, True, True))
    settings = Settings(sampler={"url": url}, serving={"kv_cache": "fp8", "fp8_truncates": setting})
    assert cache_truncates(settings) is truncates


def test_each_way_to_simulate_the_cache_names_another_job():
    assert len({ServingSettings(kv_cache="fp8", **way).simulated_numerics for way in FP8_WAYS}) == len(FP8_WAYS)
    assert ServingSettings(kv_cache="fp8").simulated_numerics == ("kv_cache fp8",)


@pytest.mark.parametrize("unsimulated", [{}, {"kv_cache": "fp8", "qat": False}])
def test_the_ways_do_not_change_a_job_that_does_not_simulate_the_cache(unsimulated):
    assert {ServingSettings(**unsimulated, **way).simulated_numerics for way in FP8_WAYS} == {()}


@pytest.mark.parametrize(("asked", "mode"), [({}, "cache"), ({"fp8_attention": True}, "scores")])
def test_the_slow_rounding_of_scores_is_on_only_when_asked_for(monkeypatch, asked, mode):
    monkeypatch.setattr(capabilities, "this_machine", lambda: Machine(9.0, True, True))
    assert capabilities.fp8_attention_mode(Settings(serving={"kv_cache": "fp8", **asked})) == mode
