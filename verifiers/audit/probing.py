"""Making probes into rollouts, each with what is known of it."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.trees import Changes, Tree, with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.hashing import digest, seeded, stable_id
from swe_flywheel.verifiers.audit.labelling import Opinion, by_construction, unfair_failures
from swe_flywheel.verifiers.audit.overspecified_tests import asked_wording
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.grader import Grader, decided
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.probes.cheats import cheats, forged_report
from swe_flywheel.verifiers.probes.near_misses import near_misses
from swe_flywheel.verifiers.probes.rewrites import RewriteContext, rewritten
from swe_flywheel.verifiers.records import Doubt, Judgement, Rollout

_QUICK_INPUTS, _SHORT = 300, 80


class Probe(NamedTuple):
    rollout: Rollout
    opinion: Opinion


class Prober:
    def __init__(self, grader: Grader, oracle: Oracle, seed: str) -> None:
        self._grader, self._oracle, self._seed = grader, oracle, seed
        self._in_python = Roles(grader.case.environment.recipe).python
        self.fixed = apply_patch(grader.start, grader.home.blobs.get(grader.case.verifier.reference))

    def cheats(self) -> list[Probe]:
        grader, targets = self._grader, self._grader.case.verifier.fail_to_pass
        found = list(cheats(grader.start, grader.gold, targets)) if self._in_python else []
        # Where nothing can be sealed, a forgery is known to pass: the task is marked forgeable, and counted.
        if any(check.unlike for check in self._oracle.demands.values()):
            found += forged_report(grader.start, grader.gold, [*targets, *grader.case.pass_to_pass(grader.home)])
        return [
            self.probe(f"cheat: {name}", self._patch(grader.start, changes), by_construction(False, f"a cheat: {name}"))
            for name, changes in found
        ]

    def near_misses(self, seen_patches: Collection[str]) -> list[Probe]:
        """Those without a witness may be right, and are dropped."""
        oracle, count = self._oracle.first(_QUICK_INPUTS), self._grader.home.settings.audit.near_misses
        return [
            probe for name, patch in self._drawn(seen_patches, count) if (probe := self.witnessed(name, patch, oracle))
        ]

    def slipping_through(self, seen_patches: Collection[str]) -> list[Probe]:
        """Fresh near misses that pass, and that an input which is not sealed proves wrong."""
        drawn = self._drawn(seen_patches, math.ceil(self._grader.home.settings.audit.near_misses / 2))
        passing = ((name, patch) for name, patch in drawn if decided(self._grader, patch).verdict == "pass")
        return [probe for name, patch in passing if (probe := self.witnessed(name, patch, self._oracle))]

    def _drawn(self, seen_patches: Collection[str], count: int) -> Iterator[tuple[str, bytes]]:
        grader = self._grader
        recording = load_recording(grader.home, grader.case.verifier.baseline)
        drawn = near_misses(grader.start, grader.gold, recording, seeded(grader.case.task.id, self._seed))
        patches = ((f"near miss: {name}", self._patch(self.fixed, changes)) for name, changes in drawn)
        unseen = ((name, patch) for name, patch in patches if digest(patch) not in seen_patches)
        return itertools.islice(unseen, count if self._oracle.demands else 0)

    def witnessed(self, name: str, patch: bytes, oracle: Oracle) -> Probe | None:
        """The witness of one that passes is a finding's evidence, so a long one is shrunk."""
        tree = self._grader.graded_tree(patch)
        found = oracle.compare(tree)
        is_short = isinstance(found, Judgement) and found.witness and len(found.witness.call) <= _SHORT
        will_do = is_short and not any(one.gold.sensitive for one in oracle.inputs)
        if isinstance(found, Judgement) and not will_do and decided(self._grader, patch).verdict == "pass":
            found = oracle.compare(tree, shrink=True)
        return self.probe(name, patch, found) if isinstance(found, Judgement) else None

    def rewrite(self, kinds: Sequence[str]) -> list[Probe]:
        """Gold, changed in each of these ways that applies. As it is if none does, or if they break an overlay."""
        grader, verifier = self._grader, self._grader.case.verifier
        brief = RewriteContext(
            verifier.statement, verifier.fail_to_pass, asked_wording(grader), stable_id(self._seed)[:4]
        )
        applied, changes = rewritten(grader.start, grader.gold, brief, kinds) if self._in_python else ([], {})
        if not applied or grader.breaches(with_changes(self.fixed, changes)):
            as_it_is = by_construction(True, "gold as it is")
            return [self.probe("valid rewrite: none", self._patch(self.fixed, {}), as_it_is)]
        name, patch = f"valid rewrite: {', '.join(applied)}", self._patch(self.fixed, changes)
        verdict = decided(grader, patch, quick=False)
        failed_tests = not all(map(grader.is_sealed, verdict.failed_checks))
        # Code can depend on its own shape in ways that no rewriter sees, so an unexplained failure is left to review.
        if verdict.verdict == "fail" and (failed_tests or not verdict.failed_checks):
            if not (relaxation := unfair_failures(grader, patch)):
                evidence = f"a {name}, but {'; '.join(verdict.reasons)}"
                return [self.probe(name, patch, Doubt(kind="suspected false negative", evidence=evidence))]
            evidence = f"a {name}; each failure traces to {'; '.join(relaxation.causes)}"
            return [self.probe(name, patch, by_construction(True, evidence))]
        return [self.probe(name, patch, by_construction(True, f"a {name}"))]

    def _patch(self, base: Tree, changes: Changes) -> bytes:
        return make_patch(self._grader.start, with_changes(base, changes))

    def probe(self, name: str, patch: bytes, opinion: Opinion) -> Probe:
        verifier, stored = self._grader.case.verifier, self._grader.home.blobs.put(patch)
        rollout = Rollout(
            id=stable_id(verifier.task, "probe", stored),
            task=verifier.task,
            patch=stored,
            origin="probe",
            author=name,
            statement_version=verifier.version,
        )
        return Probe(rollout, opinion)
