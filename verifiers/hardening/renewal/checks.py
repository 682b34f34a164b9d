"""Telling which verifiers were hardened or audited with the checks of an earlier release."""

from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.verifiers.records import CHECKS_VERSION
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory


def has_outdated_checks(history: TaskHistory) -> bool:
    """Say whether a task that now gets observed tests has the pins of an earlier release, or if none, its inputs."""
    case, verifier = history.case, history.case.verifier
    passes = [audit for audit in history.audit_passes if audit.version == verifier.version]
    hardenings = [audit.checks_version for audit in passes if audit.settled]
    hardenings += [verifier.checks_version] if verifier.hardened else []
    versions = hardenings or [audit.checks_version for audit in passes if audit.inputs]
    would_gain = verifier.forgeable or not restores_the_original(case.task.kind)
    is_observable = supports(case.environment.recipe, Feature.OBSERVING)
    return would_gain and is_observable and max(versions, default=CHECKS_VERSION) < CHECKS_VERSION
