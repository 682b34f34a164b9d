import math
import threading

from swe_flywheel.trainer.sampling.protocol import Request
from swe_flywheel.trainer.sampling.vllm.router import Router
from tests.helpers import until


def turn(task, *replies):
    messages = [{"role": "user", "content": task}, *({"role": "assistant", "content": reply} for reply in replies)]
    return Request(list(repr(messages).encode()), [0], 10, messages)


def replica_of(router, request):
    with router.admitted(request) as replica:
        return replica


def test_a_rollout_stays_on_its_replica_and_a_new_one_goes_to_the_least_busy():
    router = Router([math.inf, math.inf])
    with router.admitted(turn("a")) as first, router.admitted(turn("b")) as second:
        assert {first, second} == {0, 1}
    with router.admitted(turn("b", "x")) as again, router.admitted(turn("b", "x", "y")) as later:
        assert again == later == second


def test_the_conversation_that_was_used_least_recently_is_forgotten(monkeypatch):
    monkeypatch.setattr("swe_flywheel.trainer.sampling.vllm.router._REMEMBERED_CONVERSATIONS", 2)
    router = Router([math.inf, math.inf])
    with router.admitted(turn("keeps replica 0 busy")):
        assert [replica_of(router, turn(task)) for task in "abac"] == [1, 1, 1, 1]
    assert (replica_of(router, turn("a")), replica_of(router, turn("b"))) == (1, 0)


def test_requests_wait_for_room_in_order_and_share_a_prompt():
    router, admitted, finish = Router([125]), [], threading.Event()
    (load,) = router._loads

    def send(name, request):
        with router.admitted(request):
            admitted.append(name)
            finish.wait()

    with router.admitted(Request([1] * 100, [0], 10)), router.admitted(Request([1] * 100, [1], 10)):
        waiting = {"larger than the budget": Request([2] * 200, [0], 1), "small": Request([3], [0], 1)}
        for count, arguments in enumerate(waiting.items(), 1):
            threading.Thread(target=send, args=arguments, daemon=True).start()
            until(lambda count=count: len(load.waiting) == count, 10)
        assert not admitted
    assert until(lambda: list(admitted), 10) == ["larger than the budget"]
    finish.set()
    until(lambda: admitted[-1] == "small" and load.reserved_tokens == 0, 10)
