"""Adds an `examination` to graded results, and takes the reward from a passing patch that is proved wrong.

The verdict and its reasons stay the verifier's, and no witness is returned. The audit is imported only when it is
needed, since it loads libcst, which would slow every short command.
"""

from collections.abc import Sequence

from swe_flywheel.environments.records import Task
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.grading.cases import Case, load_cases
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.rollouts.submissions import GradeResult, PredictionResult, RewardResult


def examine_rewards(home: Home, results: Sequence[RewardResult]) -> None:
    """Examine the passing rollouts among a trainer's results, and set `reward` to 0 for those proved wrong."""
    _examine_kept(home, results, progress=False)
    for result in results:
        if result["examination"] == "proved wrong":
            result["reward"] = 0.0


def examine_predictions(home: Home, results: Sequence[PredictionResult]) -> None:
    """Examine the passing predictions, and give every result a `success`, which is 0 for those proved wrong."""
    _examine_kept(home, results, progress=True)
    for result in results:
        if result["examination"] == "proved wrong":
            result["success"] = 0
        elif "success" not in result:
            result["success"] = None if result["verdict"] == "error" else int(result["verdict"] == "pass")


def examine_unkept(home: Home, results: Sequence[GradeResult], patches: Sequence[bytes], progress: bool) -> None:
    """Examine those of the patches whose result is a pass, and store nothing."""
    from swe_flywheel.verifiers.audit.examination import examine_patches

    cases = _cases_of_passing(home, results)
    passing = [(result, patch) for result, patch in zip(results, patches, strict=True) if result["verdict"] == "pass"]
    suspects = [(cases[result["instance_id"]], patch) for result, patch in passing]
    outcomes = iter(examine_patches(home, on_threads, suspects, progress))
    for result in results:
        result["examination"] = next(outcomes) if result["verdict"] == "pass" else None


def _examine_kept(home: Home, results: Sequence[GradeResult], progress: bool) -> None:
    from swe_flywheel.verifiers.audit.examination import examine_rollouts

    passing = [result["rollout"] for result in results if result["verdict"] == "pass" and result["rollout"]]
    cases = _cases_of_passing(home, results).values()
    outcomes = examine_rollouts(home, on_threads, cases, home.store.find(Rollout, id=passing), progress)
    for result in results:
        result["examination"] = outcomes.get(result["rollout"] or "")


def _cases_of_passing(home: Home, results: Sequence[GradeResult]) -> dict[str, Case]:
    """Load the tasks that passed a patch, by id, at the version that did so. They may have been hardened since."""
    versions = {result["instance_id"]: result["verifier_version"] for result in results if result["verdict"] == "pass"}
    cases = load_cases(home.store, home.store.find(Task, id=list(versions)), versions)
    return {case.task.id: case for case in cases}
