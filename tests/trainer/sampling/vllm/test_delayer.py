from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.sampling.vllm.plugin.flywheel_delayer import DelayLimits, SchedulerState, should_delay_prefill

LIMITS = DelayLimits(seconds=0.5, prompts=4)
COUNTS = st.integers(0, 6)


def test_a_new_prompt_is_delayed_while_others_decode():
    assert should_delay_prefill(
        SchedulerState(decoding=3, prefilling=0, prompts=1, tokens=100, longest_wait=0.1, room=500), LIMITS
    )


@given(st.builds(SchedulerState, COUNTS, st.integers(0, 1), COUNTS, COUNTS, st.floats(0, 1), COUNTS))
def test_nothing_is_delayed_in_an_idle_engine_past_the_limits_or_beyond_what_fits(queue):
    for change in ({"decoding": 0}, {"longest_wait": 0.5}, {"prompts": 4}, {"room": queue.tokens}, {"prefilling": 1}):
        assert not should_delay_prefill(queue._replace(**change), LIMITS)
