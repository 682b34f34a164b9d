"""Tasks as plain data: for the commands that show them, and for the published dataset."""

from collections.abc import Collection, Container, Sequence
from pathlib import Path
from typing import Any

from swe_flywheel.environments.records import Source
from swe_flywheel.environments.sets.publish import publish
from swe_flywheel.environments.sources.mining_log import latest_visits, tasks_in_sets
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.verifiers.baselines.lost_tests import lost_of
from swe_flywheel.verifiers.grading.cases import Case, cases_in, load_cases
from swe_flywheel.verifiers.records import AuditPass


def summaries(store: Store, cases: Sequence[Case]) -> list[dict[str, Any]]:
    trust = trust_fields(store, cases)
    return [summary(case) | trust[case.task.id] for case in cases]


def trust_fields(store: Store, cases: Collection[Case]) -> dict[str, dict[str, Any]]:
    """For each task's id, the fields that say how far its rewards can be trusted."""
    keys = [f"{case.task.id}/{reached}" for case in cases for reached in (0, 1)]
    examined = store.tally(AuditPass, "task/reached", keys)  # The records themselves list every rollout.
    return {
        case.task.id: {
            "verifier_version": case.verifier.version,
            "forgeable": case.verifier.forgeable,
            "audit": _audit_state(case.task.id, examined),
        }
        for case in cases
    }


def _audit_state(task: str, examined: Container[str]) -> str:
    return "audited" if f"{task}/1" in examined else "unaudited" if f"{task}/0" in examined else "not yet"


def summary(case: Case) -> dict[str, Any]:
    return {
        **case.task.model_dump(include={"id", "kind", "commit", "split", "leaky", "focus", "size"}),
        "change": case.task.change if case.task.kind != "commit" else "commit",
        "state": "quarantined" if case.quarantine else "active",
        "verifier_version": case.verifier.version,
        "forgeable": case.verifier.forgeable,
        "hardened": case.verifier.hardened,
    }


def details(home: Home, case: Case) -> dict[str, Any]:
    return summaries(home.store, [case])[0] | {
        "source": home.store.require(Source, case.task.source).location,
        "environment": case.environment.id,
        "statement": case.verifier.statement,
        "gold_patch": home.blobs.get(case.task.gold_patch).decode(errors="surrogateescape"),
        "fail_to_pass": case.verifier.fail_to_pass,
        "pass_to_pass": case.pass_to_pass(home),
        "sealed_checks": [check.call for check in case.sealed_checks(home)],
        "overlays": [overlay.model_dump(include={"name", "requirement"}) for overlay in case.task.overlays],
        "lost_tests": lost_of(home.blobs, [case.verifier.baseline]),
        "python": case.environment.recipe.python,
        "dependencies": case.environment.lock,
        "quarantine_reason": case.quarantine,
    }


def lost_tests_of_source(home: Home, source: str) -> list[dict[str, str]]:
    tasks = [task for task in tasks_in_sets(home.store) if task.source == source]
    return lost_of(home.blobs, (case.verifier.baseline for case in load_cases(home.store, tasks)))


def publish_set(home: Home, set_name: str) -> Path | None:
    """Publish the set's active tasks. Raises if they fail the quality gate."""
    cases = [case for case in cases_in(home.store, set_name) if case.quarantine is None]
    return publish(home, set_name, dataset_rows(home, cases))


def dataset_rows(home: Home, cases: Sequence[Case]) -> list[dict[str, Any]]:
    licences = {source: visit.license for source, visit in latest_visits(home.store).items()}
    return [_row(home, case) | {"license": licences.get(case.task.source)} for case in cases]


def _row(home: Home, case: Case) -> dict[str, Any]:
    about, task = details(home, case), case.task
    leaks = case.secrets(home).leaked(about["statement"])
    same = ("source", "kind", "change", "commit", "size", "split", "leaky", "environment", "verifier_version")
    return {
        "instance_id": about["id"],
        "problem_statement": about["statement"],
        "patch": about["gold_patch"],
        "FAIL_TO_PASS": about["fail_to_pass"],
        "PASS_TO_PASS": about["pass_to_pass"],
        "leaked_lines": len(leaks),
        "overlays": [overlay.name for overlay in task.overlays],
        "repository": home.store.require(Source, task.source).repository,
        **task.model_dump(include={"code", "fingerprint"}),
        **{name: about[name] for name in (*same, "forgeable")},
    }
