"""The plain data that hardening returns. It is kept apart so that naming these types does not load libcst."""

from typing_extensions import TypedDict

from swe_flywheel.verifiers.records import VerdictName, Verifier

VersionStep = TypedDict("VersionStep", {"task": str, "from": int, "to": int, "changes": list[str]})
"""Two versions of a task's verifier, and the changes that lead from the older to the newer."""


class QuarantineRow(TypedDict):
    """A task whose verifier could not be mended, and why."""

    task: str
    reason: str


class HardeningReport(TypedDict):
    """The result of hardening a set of tasks."""

    revised: list[VersionStep]
    quarantined: list[QuarantineRow]
    skipped: list[str]
    """The tasks that an error kept from being audited or hardened."""
    unreached: list[str]
    """The tasks on which hardening's checks do not reach the change, so the fix is judged only on its tests' inputs."""
    dry_run: bool


class ManualEdit(VersionStep):
    """A version that a person asked for."""

    verdicts_changed: dict[str, VerdictName]
    """The new verdict of each rollout whose verdict changed."""


class AddedTests(ManualEdit):
    """A version that requires a person's tests."""

    tests: list[str]


class Rollback(ManualEdit):
    """A version that is a copy of an earlier one."""

    restored: int


def version_step(verifier: Verifier) -> VersionStep:
    """Describe how a verifier differs from the version before it."""
    changes = list(verifier.changes)
    return {"task": verifier.task, "from": verifier.version - 1, "to": verifier.version, "changes": changes}
