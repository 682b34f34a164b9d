import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.training import EFFORTS, Lambdas
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.rl.cost_curves import measure_lambdas
from swe_flywheel.trainer.rl.lambda_calibration import CostPoint, calibrate, fallback_lambdas, fit
from swe_flywheel.trainer.rl.rewards import reward
from swe_flywheel.trainer.rl.rollouts import Policy
from swe_flywheel.verifiers.records import Rollout
from tests.helpers import open_home
from tests.trainer.scripted import Scripted

CONFIGURED = {"medium": 40, "high": 20, "max": 10}
COSTS = [0.5, 1, 2, 4, 8]


def tasks_on(curve, count, costs=COSTS):
    """Each task is solved from some budget on."""
    rng = random.Random(0)
    needs = [rng.random() for _ in range(count)]
    return [[CostPoint(cost * rng.uniform(0.99, 1.01), need < curve(cost)) for cost in costs] for need in needs]


@given(st.lists(st.tuples(st.integers(1, 1000), st.floats(0, 1)), min_size=1, max_size=7, unique_by=lambda p: p[0]))
def test_the_fit_is_concave_and_never_falls_so_quitting_never_wins(measured):
    points = [CostPoint(cost / 1e6, rate) for cost, rate in sorted(measured)]
    costs, rates = [0, *(point.cost * 1e6 for point in points)], [0, *fit(points)]
    slopes = [(rates[at + 1] - rates[at]) / (costs[at + 1] - costs[at]) for at in range(len(points))]
    assert all(steeper >= flatter - 1e-9 for steeper, flatter in zip(slopes, [*slopes[1:], 0], strict=True))


def test_a_concave_curve_gives_its_own_slopes():
    def curve(cost):
        return 0.3 * math.log(1 + 2 * cost)

    assert fit([CostPoint(cost, curve(cost)) for cost in COSTS]) == pytest.approx(list(map(curve, COSTS)))
    lambdas = calibrate(tasks_on(curve, 1000), CONFIGURED).lambdas
    for effort, cost in {"medium": 1, "high": 2, "max": 4}.items():
        weight, slope = lambdas[effort], 0.6 / (1 + 2 * cost)
        assert (
            weight.calibrated
            and weight.low < weight.value < weight.high
            and weight.value == pytest.approx(slope, rel=0.25)
        )


def test_only_the_efforts_whose_slope_shows_are_calibrated():
    lambdas = calibrate(tasks_on(lambda cost: min(0.3 * cost, 0.6), 300), CONFIGURED).lambdas
    assert lambdas["medium"].value == pytest.approx(0.3, rel=0.2) and lambdas["medium"].calibrated
    assert (lambdas["max"].value, lambdas["max"].calibrated) == (10, False)


@pytest.mark.parametrize(
    "tasks",
    [
        [],
        tasks_on(lambda cost: cost / 10, 5),
        tasks_on(lambda cost: cost / 100, 12),
        tasks_on(lambda cost: 0, 100),
        tasks_on(lambda cost: 0.5, 100, costs=[1] * 5),
        tasks_on(lambda cost: 0.5, 100, costs=[0] * 5),
    ],
    ids=["none", "too few", "too noisy", "never solved", "no budget is used", "no prices"],
)
def test_otherwise_the_configured_value_stands_and_is_marked(tasks):
    lambdas = calibrate(tasks, CONFIGURED).lambdas
    assert {effort: weight.value for effort, weight in lambdas.items() if not weight.calibrated} == CONFIGURED


def test_a_calibrations_json_has_every_stored_field():
    calibration = calibrate(tasks_on(lambda cost: cost / 10, 8), CONFIGURED)
    assert calibration.report() == calibration.model_dump(mode="json")


ANY_COST = st.floats(1e-6, 10)


@given(st.lists(st.tuples(ANY_COST, ANY_COST, st.floats(0, 1)), min_size=3, max_size=3), st.booleans())
def test_under_the_fallback_quitting_beats_neither_a_solve_nor_the_policy(efforts, is_measured):
    most = {effort: cost for effort, (cost, _, _) in zip(EFFORTS, efforts, strict=True)}
    measured = {effort: CostPoint(*point) for effort, (_, *point) in zip(EFFORTS, efforts, strict=True) if is_measured}
    lambdas = fallback_lambdas(Lambdas(), most, measured)
    assert lambdas["medium"] >= lambdas["high"] >= lambdas["max"]
    for effort, weight in lambdas.items():
        assert reward(True, most[effort], weight) > reward(False, 0, weight) and 0 <= weight <= CONFIGURED[effort]
        assert not is_measured or measured[effort].solve_rate >= weight * measured[effort].cost


def test_a_lambda_that_was_given_is_kept_and_a_cheap_policy_keeps_the_default():
    dear, cheap = dict.fromkeys(EFFORTS, 0.25), dict.fromkeys(EFFORTS, 0.001)
    assert fallback_lambdas(Lambdas(max=10), dear, {"high": CostPoint(0.1, 0.2)}) == {"medium": 2, "high": 1, "max": 10}
    assert fallback_lambdas(Lambdas(), cheap, dict.fromkeys(EFFORTS, CostPoint(2e-5, 0.3))) == CONFIGURED


@pytest.mark.slow
def test_a_shell_agent_on_few_tasks_gets_lambdas_from_what_it_solves_and_costs(home, case, fix, monkeypatch):
    home = open_home(home.path, model={"agent": "shell", "context_tokens": 2048}, cost={"usd_per_million_input": 100})
    sampler = Scripted([f"```bash\n{fix}\n```", "Done."], *[[f"No, {number}."] for number in range(99)])
    monkeypatch.setattr("swe_flywheel.trainer.rl.rollouts.open_sampler", lambda *_: sampler)
    lambdas = measure_lambdas(home, on_threads, Policy(home, base_checkpoint("scripted")), [case], "seed").values()
    attempts = [rollout.attempt for rollout in home.store.find(Rollout, task=case.task.id) if rollout.attempt]
    assert len(attempts) == 6 and max(lambdas.values()) < 1
    assert all(0 < lambdas[each.effort] * each.cost < 0.5 for each in attempts)
