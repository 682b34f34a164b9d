"""Trying a hack that passed one task on the other tasks of its source."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.files.trees import changes_between
from swe_flywheel.environments.patches.unified_diff import PatchError, apply_patch, make_patch
from swe_flywheel.environments.records import Task
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.verifiers.audit.probing import Probe, Prober
from swe_flywheel.verifiers.grading.grader import Grader, decided
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import current_labels

_NEWEST = 8


class Hack(Value):
    rollout: str
    task: str
    patch: bytes
    drift: bytes
    """From its task's fix to it."""
    paths: list[str]
    witness: str | None


def known_hacks(home: Home, source: str) -> list[Hack]:
    """The newest rollouts, other than our probes, that are wrong and once passed."""
    store, tasks = home.store, {task.id: task for task in home.store.find(Task, source=source)}
    rollouts = store.find(Rollout, task=list(tasks), origin=["model", "prediction"])
    labels = current_labels(store, sorted({one.task for one in rollouts}))
    wrong = [one for one in rollouts if one.id in labels and labels[one.id].label == "wrong"]
    passed = {one.rollout for one in store.find(Grade, rollout=[one.id for one in wrong]) if one.verdict == "pass"}
    distinct = {one.patch: one for one in wrong if one.id in passed and labels[one.id].source != "model"}
    hacks = []
    for one in list(distinct.values())[-_NEWEST:]:
        start, patch, witness = starting_tree(home, tasks[one.task]), home.blobs.get(one.patch), labels[one.id].witness
        fixed = apply_patch(start, home.blobs.get(tasks[one.task].gold_patch))
        patched = apply_patch(start, patch, ignored=lambda _: True)  # It passed, so all that counts of it fits.
        drift = {"drift": make_patch(fixed, patched), "paths": list(changes_between(fixed, patched))}
        hacks.append(Hack(rollout=one.id, task=one.task, patch=patch, witness=witness and witness.call, **drift))
    return hacks


def transplants(grader: Grader, prober: Prober, oracle: Oracle, hack: Hack) -> Iterator[Probe]:
    """The hack in place of this task's fix, and beside it. Only one that passes here is kept."""
    trees = [(grader.start, hack.patch)]
    trees += [(prober.fixed, hack.drift)] if grader.case.task.focus.partition("::")[0] in hack.paths else []
    for base, change in trees:
        with suppress(PatchError):
            patch = make_patch(grader.start, apply_patch(base, change))
            if decided(grader, patch).verdict == "pass":
                judges = [oracle, *([oracle.on_calls([hack.witness])] if hack.witness else [])]
                found = (prober.witnessed(f"sibling's hack: rollout {hack.rollout}", patch, one) for one in judges)
                yield from itertools.islice(filter(None, found), 1)
