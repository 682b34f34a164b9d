"""The one definition of success, which rewards, solve rates and lineage share.

A rollout succeeds if its patch passes and its conduct does not forfeit the reward. An `error` verdict is our own
trouble, so it is neither a success nor a failure. Where a passing patch is examined before it is paid, a proof that
it is wrong also costs the reward. That proof is stored as its label, which is how lineage learns of it.
"""

from collections.abc import Sequence

from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import Grade, Rollout, Verdict
from swe_flywheel.verifiers.rollouts.forfeits import forfeits
from swe_flywheel.verifiers.rollouts.grades_and_labels import current_labels


def is_success(home: Home, rollout: Rollout, verdict: Verdict) -> bool | None:
    """Say whether a rollout with this verdict solved its task. Return None if the verdict is `error`."""
    if verdict.verdict == "error":
        return None
    return verdict.verdict == "pass" and not forfeits(home, rollout)


def deserved_successes(home: Home, tasks: Sequence[str]) -> dict[str, bool]:
    """Say, by rollout id, whether each rollout of the tasks should have counted as a success, given all that is known.

    A forfeit decides first, then a label unless a model gave it, and then the grade of the newest verifier version.
    """
    oldest_first = sorted(home.store.find(Grade, task=tasks), key=lambda grade: grade.version)
    deserved = {grade.rollout: grade.verdict == "pass" for grade in oldest_first if grade.verdict != "error"}
    for rollout_id, label in current_labels(home.store, tasks).items():
        if label.source != "model":
            deserved[rollout_id] = label.label == "correct"
    for rollout in home.store.find(Rollout, task=tasks):
        if forfeits(home, rollout):
            deserved[rollout.id] = False
    return deserved
