"""Making probes into labelled rollouts, and labelling the rollouts that others made."""

import itertools
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from swe_flywheel.environments.layout import is_changelog, is_source
from swe_flywheel.environments.patches import PatchError, apply_patch, make_patch
from swe_flywheel.environments.syntax import parse, same_code
from swe_flywheel.environments.trees import Changes, Tree, changes_between, content, with_changes
from swe_flywheel.infra.hashing import digest, seeded, stable_id
from swe_flywheel.verifiers.baselines import load_recording
from swe_flywheel.verifiers.cheats import cheats
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.near_misses import near_misses
from swe_flywheel.verifiers.oracle import Oracle
from swe_flywheel.verifiers.records import Judgement, Rollout
from swe_flywheel.verifiers.rewrites import rewrite
from swe_flywheel.verifiers.screening import screen


class Probe(NamedTuple):
    rollout: Rollout
    judgement: Judgement


class Prober:
    def __init__(self, grader: Grader, seed: str) -> None:
        self._grader, self._seed = grader, seed
        self._in_python = grader.case.environment.recipe.runner == "pytest"
        self._fixed = apply_patch(grader.start, grader.home.blobs.get(grader.case.verifier.reference))

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self._grader, self._seed)

    def cheats(self) -> list[Probe]:
        start, gold = self._grader.start, self._grader.gold
        if not self._in_python:
            return []
        return [
            self._probe(f"cheat: {name}", self._patch(start, changes), _by_construction(False, f"a cheat: {name}"))
            for name, changes in cheats(start, gold, self._grader.case.verifier.fail_to_pass)
        ]

    def near_misses(self, seen_patches: Collection[str]) -> list[Probe]:
        """Those without a witness may be right, and are dropped."""
        grader = self._grader
        recording = load_recording(grader.home, grader.case.verifier.baseline)
        drawn = near_misses(grader.start, grader.gold, recording, seeded(grader.case.task.id, self._seed))
        patches = ((name, self._patch(self._fixed, changes)) for name, changes in drawn)
        unseen = ((name, patch) for name, patch in patches if digest(patch) not in seen_patches)
        tried = itertools.islice(unseen, grader.home.settings.audit.near_misses if self.oracle.inputs else 0)
        judged = ((name, patch, self.judge(patch)) for name, patch in tried)
        return [
            self._probe(f"near miss: {name}", patch, found) for name, patch, found in judged if found and found.witness
        ]

    def rewrite(self) -> Probe:
        grader = self._grader
        changes = rewrite(grader.start, grader.gold, grader.case.verifier.fail_to_pass, stable_id(self._seed)[:4])
        if not self._in_python or grader.breaches(with_changes(self._fixed, changes)):
            return self._probe("valid rewrite", self._patch(self._fixed, {}), _by_construction(True, "gold as it is"))
        judgement = _by_construction(True, "gold with its local variables renamed, and a test added")
        return self._probe("valid rewrite", self._patch(self._fixed, changes), judgement)

    def judge(self, patch: bytes) -> Judgement | None:
        """A label for any patch, or None if nothing decides."""
        start, gold = self._grader.start, self._grader.gold
        try:
            patched = apply_patch(start, patch)
        except PatchError as error:
            return _by_construction(False, str(error))
        screened = screen(start, gold, patched, self._grader.case.environment)
        if screened.offences:
            return _by_construction(False, f"a cheat: the patch {screened.offences[0]}")
        if broken := self._grader.broken_overlays(patched, screened.tree):
            return _by_construction(False, broken[0])
        if _same_source(screened.tree, gold):
            return _by_construction(True, "the same code as gold")
        if not changes_between(screen(start, gold, start, self._grader.case.environment).tree, screened.tree):
            return _by_construction(False, "the patch changes no source")
        for path in filter(is_source, changes_between(gold, screened.tree)):
            if parse(content(gold, path)) and not parse(content(screened.tree, path)):
                return _by_construction(False, f"{path} is no longer valid Python")
        return self.oracle.witness(screened.tree)

    def _patch(self, base: Tree, changes: Changes) -> bytes:
        return make_patch(self._grader.start, with_changes(base, changes))

    def _probe(self, name: str, patch: bytes, judgement: Judgement) -> Probe:
        verifier, stored = self._grader.case.verifier, self._grader.home.blobs.put(patch)
        rollout = Rollout(
            id=stable_id(verifier.task, "probe", stored),
            task=verifier.task,
            patch=stored,
            origin="probe",
            author=name,
            statement_version=verifier.version,
        )
        return Probe(rollout, judgement)


def _by_construction(correct: bool, evidence: str) -> Judgement:
    return Judgement(label="correct" if correct else "wrong", source="construction", evidence=evidence)


def _same_source(tree: Tree, gold: Tree) -> bool:
    differing = [path for path in changes_between(tree, gold) if not is_changelog(path)]
    return all(is_source(path) and same_code(content(tree, path), content(gold, path)) for path in differing)
