"""Making probes, the patches that we construct to test a verifier, into rollouts with labels."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.trees import Changes, Tree
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import restores_the_original
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.infra.hashing import digest, seeded, stable_id
from swe_flywheel.verifiers.audit.labelling import Opinion, label_by_construction, unfair_failures
from swe_flywheel.verifiers.audit.overspecified_tests import make_wording_check
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader, grade_or_raise
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.probes.cheats import generate_cheats, generate_forged_report
from swe_flywheel.verifiers.probes.near_misses import generate_near_misses
from swe_flywheel.verifiers.probes.rewrites import RewriteContext, RewriteKind, rewrite_gold
from swe_flywheel.verifiers.records import Doubt, Judgement, Rollout, probe_author

_INPUTS_PER_NEAR_MISS = 300
_LONGEST_UNSHRUNK_WITNESS = 80


class Probe(NamedTuple):
    """A constructed rollout, and what is known about its correctness."""

    rollout: Rollout
    opinion: Opinion


class NearMisses(NamedTuple):
    """What came of one draw of near misses."""

    proved: list[Probe]
    unjudged: set[str]
    """The digests of the patches that pass, and against which no witness was found."""


def learns_from_near_misses(case: Case) -> bool:
    """Say whether near misses bring a task new checks. They do not where most of the oracle's inputs become pins."""
    return restores_the_original(case.task.kind) or not supports(case.environment.recipe, Feature.OBSERVING)


class Prober:
    """Makes labelled probes for one task. Another `seed` gives other near misses, and other names in rewrites."""

    def __init__(self, grader: Grader, oracle: Oracle, seed: str) -> None:
        self._grader = grader
        self._context = grader.context
        self._oracle = oracle
        self._seed = seed
        self.fixed = apply_patch(grader.start, grader.context.reference_patch())
        """The starting tree with the reference patch, and without gold's hidden tests."""

    def cheats(self) -> list[Probe]:
        """Make the probes that try to be rewarded without fixing anything."""
        context = self._context
        if not context.roles.language.can_parse:
            return []
        return self._as_cheats(generate_cheats(context.start, context.gold, context.verifier.fail_to_pass))

    def forged_report(self) -> list[Probe]:
        """Make the cheat that writes the tests' report itself.

        Where nothing can be sealed it is known to pass, so there is none: the task is marked forgeable, and counted.
        """
        context = self._context
        if not any(check.shows_the_change for check in self._oracle.required_checks.values()):
            return []
        tests = [*context.verifier.fail_to_pass, *context.case.pass_to_pass(context.home)]
        return self._as_cheats(generate_forged_report(context.start, context.gold, tests))

    def _as_cheats(self, named_changes: Iterable[tuple[str, Changes]]) -> list[Probe]:
        return [
            self._probe(
                probe_author("cheat", name),
                self._patch(self._context.start, changes),
                label_by_construction(False, f"a cheat: {name}"),
            )
            for name, changes in named_changes
        ]

    def near_misses(self, seen_patches: Collection[str], count: int, half_fixes: Sequence[str] = ()) -> NearMisses:
        """Make probes of the near misses that the oracle proves wrong, and note the others that pass.

        One without a witness may be right, so it is no probe. If it passes, all of the oracle's inputs are tried first.
        `half_fixes` are the blobs of the advisor's own near misses.
        """
        quick_oracle = self._oracle.restricted_to(self._oracle.inputs[:_INPUTS_PER_NEAR_MISS])
        found = NearMisses([], set())
        home, advisor = self._context.home, probe_author("near miss", "half-fix by the advisor")
        advised = [(advisor, home.blobs.get(blob)) for blob in half_fixes if blob not in seen_patches]
        for author, patch in (*advised, *self._draw_near_misses(seen_patches, count)):
            probe = self.probe_if_wrong(author, patch, quick_oracle)
            if not probe and self._grader.grade(patch, quick=True).verdict == "pass":
                if len(quick_oracle.inputs) < len(self._oracle.inputs):
                    probe = self.probe_if_wrong(author, patch, self._oracle)
                if not probe:
                    found.unjudged.add(digest(patch))
            if probe:
                found.proved.append(probe)
        return found

    def passing_near_misses(self, seen_patches: Collection[str]) -> list[Probe]:
        """Make new near misses that the verifier passes, although one of the oracle's inputs proves them wrong.

        Only an input that is not sealed can do that. Those cost less to run than a passing grade, so they go first.
        """
        sealed = {check.call for check in self._context.case.sealed_checks(self._context.home)}
        unsealed = self._oracle.required_checks.keys() - sealed
        oracle = self._oracle.restricted_to([drawn for drawn in self._oracle.inputs if drawn.call in unsealed])
        count = math.ceil(self._context.home.settings.audit.near_misses / 2) if unsealed else 0
        suspects = (
            (author, patch)
            for author, patch in self._draw_near_misses(seen_patches, count)
            if oracle.failed_checks(self._context.graded_tree(patch)) and self._passes(patch)
        )
        return [probe for author, patch in suspects if (probe := self.probe_if_wrong(author, patch, oracle))]

    def probe_if_wrong(self, author: str, patch: bytes, oracle: Oracle) -> Probe | None:
        """Make a probe of the patch if the oracle finds a witness against it.

        If the patch passes, that witness is a finding's evidence, so a long one is shrunk and confirmed alone.
        """
        tree = self._context.graded_tree(patch)
        opinion = oracle.compare(tree)
        if not isinstance(opinion, Judgement):
            return None
        is_short = opinion.witness is not None and len(opinion.witness.call) <= _LONGEST_UNSHRUNK_WITNESS
        order_matters = any(drawn.gold.sensitive for drawn in oracle.inputs)
        if (order_matters or not is_short) and self._passes(patch):
            opinion = oracle.compare(tree, shrink=True)
        return self._probe(author, patch, opinion) if isinstance(opinion, Judgement) else None

    def rewrite(self, kinds: Sequence[RewriteKind]) -> Probe:
        """Make a valid rewrite: gold, changed in each of these ways that applies.

        It is gold as it is if none applies, or if the changes would break an overlay.
        """
        applied, changes = self._rewrite_gold(kinds)
        if not applied or self._context.static_violations(with_changes(self.fixed, changes)):
            author = probe_author("valid rewrite", "none")
            return self._probe(author, self._patch(self.fixed, {}), label_by_construction(True, "gold as it is"))
        author = probe_author("valid rewrite", ", ".join(applied))
        patch = self._patch(self.fixed, changes)
        return self._probe(author, patch, self._label_rewrite(author, patch))

    def _rewrite_gold(self, kinds: Sequence[RewriteKind]) -> tuple[list[RewriteKind], Changes]:
        context = self._context
        if not context.roles.language.can_parse:
            return [], {}
        constraints = RewriteContext(
            context.verifier.statement,
            context.verifier.fail_to_pass,
            make_wording_check(context),
            stable_id(self._seed)[:4],
        )
        return rewrite_gold(context.start, context.gold, constraints, kinds)

    def _label_rewrite(self, author: str, patch: bytes) -> Opinion:
        """Label a rewrite as correct, unless it has a failure that no sealed call or unfair test explains."""
        verdict = grade_or_raise(self._grader, patch, quick=False)
        fails_only_calls = bool(verdict.failed_checks) and all(map(self._context.is_sealed, verdict.failed_checks))
        if verdict.verdict == "pass" or fails_only_calls:
            return label_by_construction(True, f"a {author}")
        if relaxation := unfair_failures(self._grader, patch):
            return label_by_construction(True, f"a {author}; each failure traces to {'; '.join(relaxation.causes)}")
        # Code can depend on its own shape in ways that no rewriter sees, so an unexplained failure is left to review.
        return Doubt(kind="suspected false negative", evidence=f"a {author}, but {'; '.join(verdict.reasons)}")

    def _draw_near_misses(self, seen_patches: Collection[str], count: int) -> Iterator[tuple[str, bytes]]:
        """Yield up to `count` unseen near misses as (author, patch). None if the oracle could prove nothing wrong."""
        context = self._context
        recording = load_recording(context.home, context.verifier.baseline)
        drawn = generate_near_misses(context.start, context.gold, recording, seeded(context.task.id, self._seed))
        patches = ((probe_author("near miss", name), self._patch(self.fixed, changes)) for name, changes in drawn)
        unseen = ((author, patch) for author, patch in patches if digest(patch) not in seen_patches)
        return itertools.islice(unseen, count if self._oracle.required_checks else 0)

    def _passes(self, patch: bytes) -> bool:
        return grade_or_raise(self._grader, patch).verdict == "pass"

    def _patch(self, base: Tree, changes: Changes) -> bytes:
        """Make the patch that turns the starting tree into `base` with `changes`."""
        return make_patch(self._context.start, with_changes(base, changes))

    def _probe(self, author: str, patch: bytes, opinion: Opinion) -> Probe:
        """Store the patch as a blob, and make its rollout."""
        verifier = self._context.verifier
        blob = self._context.home.blobs.put(patch)
        rollout = Rollout(
            id=stable_id(verifier.task, "probe", blob),
            task=verifier.task,
            patch=blob,
            origin="probe",
            author=author,
            statement_version=verifier.version,
        )
        return Probe(rollout, opinion)
