"""Telling which verifiers were hardened with the checks of an earlier release."""

from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.verifiers.records import CHECKS_VERSION
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


def has_outdated_checks(history: TaskHistory) -> bool:
    """Say whether an earlier release hardened a real change or a forgeable task, which now get observed tests."""
    case, verifier = history.case, history.case.verifier
    settled = [audit for audit in history.audit_passes if audit.settled and audit.version == verifier.version]
    versions = [*([verifier.checks_version] if verifier.hardened else []), *(audit.checks_version for audit in settled)]
    would_gain = (case.task.is_historical or verifier.forgeable) and supports(
        case.environment.recipe, Feature.OBSERVING
    )
    return would_gain and max(versions, default=CHECKS_VERSION) < CHECKS_VERSION
