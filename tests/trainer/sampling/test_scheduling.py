"""The delayer's policy, admission, and what each sampler supports."""

import math
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.trainer.sampling import capabilities as support
from swe_flywheel.trainer.sampling.capabilities import Machine, obstacles, serving_checks
from swe_flywheel.trainer.sampling.factory import backend_of, open_sampler
from swe_flywheel.trainer.sampling.protocol import Request
from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits, Queue, holds
from swe_flywheel.trainer.sampling.vllm.router import Router
from tests.helpers import open_home, until
from tests.repositories import write

LIMITS, COUNTS = DelayLimits(seconds=0.5, prompts=4), st.integers(0, 6)


@given(st.builds(Queue, COUNTS, st.integers(0, 1), COUNTS, COUNTS, st.floats(0, 1), COUNTS))
def test_the_delayer_holds_nothing_in_an_idle_engine_past_its_wait_or_beyond_what_fits(queue):
    assert holds(Queue(decoding=3, prefilling=0, prompts=1, tokens=100, longest_wait=0.1, room=500), LIMITS)
    for change in ({"decoding": 0}, {"longest_wait": 0.5}, {"prompts": 4}, {"room": queue.tokens}, {"prefilling": 1}):
        assert not holds(queue._replace(**change), LIMITS)


def turn(task, *later):
    said = [{"role": "user", "content": task}, *({"role": "assistant", "content": one} for one in later)]
    return Request(list(repr(said).encode()), [0], 10, said)


def test_a_rollout_stays_on_its_replica_and_a_new_one_goes_to_the_idlest():
    router = Router([math.inf, math.inf])
    with router.admitted(turn("a")) as first, router.admitted(turn("b")) as second:
        assert {first, second} == {0, 1}
    with router.admitted(turn("b", "x")) as again, router.admitted(turn("b", "x", "y")) as later:
        assert again == later == second


def test_requests_wait_for_room_in_order_and_share_a_prompt():
    router, entered, leave = Router([125]), [], threading.Event()

    def ask(name, request):
        with router.admitted(request):
            entered.append(name)
            leave.wait()

    with router.admitted(Request([1] * 100, [0], 10)), router.admitted(Request([1] * 100, [1], 10)):
        waiting = {"larger than the budget": Request([2] * 200, [0], 1), "small": Request([3], [0], 1)}
        threads = [threading.Thread(target=ask, args=one, daemon=True) for one in waiting.items()]
        for count, thread in enumerate(threads, 1):
            thread.start()
            until(lambda count=count: len(router._loads[0].queue) == count, 10)
        assert not entered
    assert until(lambda: list(entered), 10) == ["larger than the budget"]
    leave.set()
    until(lambda: entered[-1] == "small" and router._loads[0].held == 0, 10)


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
    assert obstacles(backend, machine).keys() == refused


def test_what_is_not_supported_is_refused_before_a_model_loads_and_doctor_says_so(tmp_path):
    with pytest.raises(InputError, match=r"serving\.kv_cache does not work with the transformers sampler"):
        open_sampler("none", open_home(tmp_path, serving={"kv_cache": "FP8"}, sampler={"backend": "transformers"}))
    settings = 'sampler.backend = "transformers"\nserving = {kv_cache = "fp8", speculation = "Off"}'
    checks = Flywheel(tmp_path, config=write(tmp_path, {"a.toml": settings}) / "a.toml").doctor()["checks"]
    (check,) = (one for one in checks if one["name"] == "serving: transformers")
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
    monkeypatch.setattr(support, "this_machine", lambda: Machine(0, True, True))
    monkeypatch.setitem(sys.modules, "vllm", None)
    settings = Settings.model_validate({"sampler": sampler})
    (check,) = (one for one in serving_checks(settings, backend_of(settings)) if one.name == "serving: vllm")
    assert (check.ok, "not installed" not in check.detail, "needs a GPU" not in check.mend) == (ok, installed, ok)
