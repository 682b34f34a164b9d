"""The commands that audit and harden."""

import os
from pathlib import Path
from typing import cast, get_args

from swe_flywheel.api.base import Base, Json, PathLike, positive
from swe_flywheel.environments.sets.membership import DEFAULT_SET, require_set
from swe_flywheel.flows import commands
from swe_flywheel.flows.maintenance.lineage import tainted_checkpoints
from swe_flywheel.infra.text import choice, read_user_file
from swe_flywheel.verifiers.audit import review_queue as review
from swe_flywheel.verifiers.audit.replay import replay
from swe_flywheel.verifiers.grading.cases import active_cases, cases_in
from swe_flywheel.verifiers.hardening import version_diff as versions
from swe_flywheel.verifiers.records import LabelName, Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import find_rollout, label_by_person
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory, load_dossier


class Verifying(Base):
    def audit(self, *, set: str = DEFAULT_SET) -> Json:
        return commands.audit(self._home, set)

    def label(self, rollout: str, label: str, *, note: str = "") -> Json:
        name = cast(LabelName, choice(label, get_args(LabelName), "label"))
        return label_by_person(self._home.store, rollout, name, note).model_dump(include={"rollout", "task", "label"})

    def harden(self, *, set: str = DEFAULT_SET, task: str | None = None, dry_run: bool = False) -> Json:
        return commands.harden(self._home, set, task, dry_run)

    def review(self, *, set: str = DEFAULT_SET, limit: int = 50) -> Json:
        """The head of the queue. `label` records a decision."""
        positive(limit=limit)
        waiting = review.queue([load_dossier(self._home.store, case) for case in active_cases(self._home.store, set)])
        queue = [
            review.details(self._home, dossier, first) | {"same_patch": [one.id for one in others]}
            for dossier, (first, *others) in waiting[:limit]
        ]
        return {"queue": queue, "waiting": len(waiting)}

    def rollouts_list(self, *, set: str = DEFAULT_SET, task: str | None = None, probes: bool = False) -> list[Json]:
        store = self._home.store
        if task is None and set != DEFAULT_SET:
            require_set(store, set)
        cases = [self._case(task, set if set != DEFAULT_SET else None)] if task else cases_in(store, set)
        dossiers = (load_dossier(store, case) for case in cases)
        return [review.summary(d, one) for d in dossiers for one in d.rollouts if probes or one.origin != "probe"]

    def rollouts_show(self, rollout: str) -> Json:
        return review.details(self._home, *self._rollout(rollout))

    def rollouts_replay(self, rollout: str, *, set: str | None = None) -> Json:
        return replay(self._home, *self._rollout(rollout, set))

    def verifiers_show(self, task: str, version: int | None = None) -> Json:
        return versions.describe(self._home, versions.at_version(self._home, self._case(task), version))

    def verifiers_diff(self, task: str, old: int | None = None, new: int | None = None) -> Json:
        """By default, the newest version against the one before it."""
        case = self._case(task)
        after = versions.at_version(self._home, case, new)
        before = versions.at_version(self._home, case, max(after.verifier.version - 1, 1) if old is None else old)
        return versions.difference(self._home, before, after)

    def verifiers_add_test(self, task: str, file: PathLike) -> Json:
        from swe_flywheel.verifiers.hardening import manual_edits as editing

        case, source = self._case(task), read_user_file(Path(file), "test file", editing.MAX_TEST_BYTES)
        return self._with_lineage(editing.add_test(self._home, case, os.fspath(file), source))

    def verifiers_rollback(self, task: str, version: int | None = None) -> Json:
        from swe_flywheel.verifiers.hardening import manual_edits as editing

        return self._with_lineage(editing.rollback(self._home, self._case(task), version))

    def _with_lineage(self, result: Json) -> Json:
        return result | {"lineage": tainted_checkpoints(self._home, [result["task"]])}

    def _rollout(self, prefix: str, set_name: str | None = None) -> tuple[TaskHistory, Rollout]:
        rollout = find_rollout(self._home.store, prefix)
        return load_dossier(self._home.store, self._case(rollout.task, set_name)), rollout
