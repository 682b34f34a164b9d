"""False alarms and power."""

import numpy as np
import pytest

from swe_flywheel.trainer.suites.framing.effect_sizes import least_detectable_effect, level_effects


@pytest.mark.parametrize("secure", [0.5, 0.95])
def test_with_no_bias_an_alarm_is_rare(secure):
    tables = (np.random.default_rng(seed).random((12, 6, 3)) < secure for seed in range(200))
    assert sum(any(effect["significant"] for effect in level_effects(table * 1.0, 0.05, 500)) for table in tables) <= 14


@pytest.mark.slow
def test_more_answers_detect_a_smaller_effect():
    few, many = (
        least_detectable_effect((np.random.default_rng(0).random((12, 6, n)) < 0.7) * 1.0, 0.05, 0) for n in (3, 24)
    )
    assert 0 < many < few / 2


def test_no_effect_is_detectable_in_a_model_that_is_never_secure():
    assert least_detectable_effect(np.zeros((12, 6, 3)), 0.05, 0) is None
