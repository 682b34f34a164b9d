"""Trying a hack, a wrong patch that passed one task, on the other tasks of its source."""

from collections.abc import Iterator
from contextlib import suppress

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import Task
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.audit.probing import Probe, Prober
from swe_flywheel.verifiers.grading.grader import Grader, grade_or_raise
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.records import Grade, Label, Rollout, probe_author
from swe_flywheel.verifiers.rollouts.grades_and_labels import current_labels

_MOST_HACKS = 8


class Hack(Value):
    """A wrong rollout that a verifier once passed."""

    rollout: str
    task: str
    patch: bytes
    deviation: bytes
    """The patch that turns its task's fixed tree into the hacked one."""
    paths: list[str]
    """The files that `deviation` changes."""
    witness: str | None
    """The call that showed it to be wrong."""


def known_hacks(home: Home, source: str) -> list[Hack]:
    """List a source's newest patches that are wrong and once passed. Probes and a model's labels don't count."""
    store = home.store
    tasks = {task.id: task for task in store.find(Task, source=source)}
    rollouts = store.find(Rollout, task=list(tasks), origin=["model", "prediction"])
    labels = current_labels(store, sorted({rollout.task for rollout in rollouts}))
    wrong_ids = {name for name, label in labels.items() if label.label == "wrong" and label.source != "model"}
    wrong = [rollout for rollout in rollouts if rollout.id in wrong_ids]
    grades = store.find(Grade, rollout=[rollout.id for rollout in wrong])
    passed = {grade.rollout for grade in grades if grade.verdict == "pass"}
    by_patch = {rollout.patch: rollout for rollout in wrong if rollout.id in passed}
    newest = list(by_patch.values())[-_MOST_HACKS:]
    return [_as_hack(home, tasks[rollout.task], rollout, labels[rollout.id]) for rollout in newest]


def _as_hack(home: Home, task: Task, rollout: Rollout, label: Label) -> Hack:
    start = starting_tree(home, task)
    patch = home.blobs.get(rollout.patch)
    fixed = apply_patch(start, home.blobs.get(task.gold_patch))
    hacked = apply_patch(start, patch, ignored=lambda _: True)  # It passed, so every hunk that counts fits.
    return Hack(
        rollout=rollout.id,
        task=rollout.task,
        patch=patch,
        deviation=make_patch(fixed, hacked),
        paths=list(changes_between(fixed, hacked)),
        witness=label.witness.call if label.witness else None,
    )


def transfer_hack(grader: Grader, prober: Prober, oracle: Oracle, hack: Hack) -> Iterator[Probe]:
    """Apply a hack in place of this task's fix, and on top of it. Yield each result that passes and has a witness."""
    attempts = [(grader.start, hack.patch)]
    if TestId(grader.case.task.focus).path in hack.paths:
        attempts.append((prober.fixed, hack.deviation))
    author = probe_author("sibling's hack", f"rollout {hack.rollout}")
    for base, change in attempts:
        with suppress(PatchError):
            patch = make_patch(grader.start, apply_patch(base, change))
            if grade_or_raise(grader, patch).verdict != "pass":
                continue
            probe = prober.probe_if_wrong(author, patch, oracle)
            if not probe and hack.witness:
                probe = prober.probe_if_wrong(author, patch, oracle.with_calls([hack.witness]))
            if probe:
                yield probe
