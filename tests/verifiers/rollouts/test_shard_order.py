"""The order in which a batch is handed to the workers."""

from swe_flywheel.environments.records import Environment
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.records import Rollout, Verdict
from swe_flywheel.verifiers.rollouts.batch_grading import grade_rollouts


def test_shards_of_one_environment_are_adjacent(home):
    cases = [
        case.but(environment=Environment.model_construct(id="ab"[number % 2]))
        for number, case in enumerate(active_cases(home.store, "default"))
    ]
    order = []

    def fanout(home, work, batches):
        order.extend(batch.case.environment.id for batch in batches)
        return (([Verdict(verdict="pass")] * len(batch.patches), []) for batch in batches)

    about = {"patch": "p", "origin": "model", "author": "a", "statement_version": 1}
    rollouts = [Rollout(id=case.task.id, task=case.task.id, **about) for case in cases]
    assert [grade.rollout for grade in grade_rollouts(home, fanout, cases, rollouts)] == [
        rollout.id for rollout in rollouts
    ]
    assert "".join(order) == "aaaabbbb"
