"""A verifier's versions as plain data, and what differs between two."""

import difflib
from collections.abc import Iterable
from typing import Any

from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.files.trees import content
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import SealedCheck, Verifier


def at_version(home: Home, case: Case, version: int | None) -> Case:
    if version in (None, case.verifier.version):
        return case
    if verifier := home.store.get(Verifier, f"{case.task.id}@{version}"):
        return case.but(verifier=verifier, quarantine=None)
    raise InputError(f"task {case.task.id} has no verifier version {version}; its newest is {case.verifier.version}")


def describe(home: Home, case: Case) -> dict[str, Any]:
    verifier = case.verifier
    history = home.store.find(Verifier, task=case.task.id)
    return {
        **verifier.model_dump(
            mode="json", include={"task", "version", "statement", "hardened", "held", "forgeable", "changes"}
        ),
        **verifier.model_dump(mode="json", include={"fail_to_pass", "dropped", "added", "waivers"}),
        "pass_to_pass": case.pass_to_pass(home),
        "sealed_checks": list(map(_check, case.sealed_checks(home))),
        "test_files": sorted(verifier.files),
        "quarantine_reason": case.quarantine,
        "versions": [{"version": one.version, "changes": list(one.changes)} for one in history],
    }


def _check(check: SealedCheck) -> dict[str, str]:
    demand = check.expected.told() if check.expected else "succeeds"
    demand += f", and no longer {check.unlike.told()}" if check.unlike and not check.expected else ""
    demand += " (a few of its kind may differ)" if check.lenient else ""
    return {"call": check.call, "expected": demand + (", or is refused on purpose" if check.may_refuse else "")}


def difference(home: Home, old: Case, new: Case) -> dict[str, Any]:
    (was, had), (now, has) = (
        ({*one.verifier.fail_to_pass, *one.pass_to_pass(home)}, _checks(home, one)) for one in (old, new)
    )
    first, last = sorted((old.verifier.version, new.verifier.version))
    between = [one for one in home.store.find(Verifier, task=new.task.id) if first < one.version <= last]
    paths = sorted({*old.verifier.files, *new.verifier.files})
    return {
        "task": new.task.id,
        "from": old.verifier.version,
        "to": new.verifier.version,
        "changes": [change for one in between for change in one.changes],
        "statement": _diff(old.verifier.statement, new.verifier.statement, "statement"),
        "tests_added": sorted(now - was),
        "tests_removed": sorted(was - now),
        "sealed_added": _only_in(has, had),
        "sealed_removed": _only_in(had, has),
        "waivers": {
            key: tests for key, tests in new.verifier.waivers.items() if old.verifier.waivers.get(key) != tests
        },
        "test_files": "".join(_diff(_text(home, old, path), _text(home, new, path), path) for path in paths),
    }


def _checks(home: Home, case: Case) -> dict[tuple[str, ...], dict[str, str]]:
    return {tuple(one.values()): one for one in map(_check, case.sealed_checks(home))}


def _only_in(checks: dict[tuple[str, ...], dict[str, str]], others: Iterable[tuple[str, ...]]) -> list[dict[str, str]]:
    return [one for key, one in checks.items() if key not in others]


def _text(home: Home, case: Case, path: str) -> str:
    name = case.verifier.files.get(path)
    return (home.blobs.get(name) if name else content(gold_tree(home, case.task), path)).decode(errors="replace")


def _diff(old: str, new: str, name: str) -> str:
    return "".join(
        f"{line}\n" for line in difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm="")
    )
