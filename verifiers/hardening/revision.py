"""Working out one verifier's next version: fair first, then strict, and then through the gate."""

from contextlib import suppress

from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.verifiers.audit.flaky_tests import flaky_suspects
from swe_flywheel.verifiers.audit.labelling import Opinion, closer_look, opinion, unfair_failures
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation, unasked_in_targets
from swe_flywheel.verifiers.audit.probing import Probe, Prober
from swe_flywheel.verifiers.grading.grader import Grader, decided
from swe_flywheel.verifiers.hardening.edits import (
    Unmendable,
    next_version,
    noting,
    relaxed,
    with_witnesses,
    without_tests,
)
from swe_flywheel.verifiers.hardening.extra_checks import first_pins, marked_if_forgeable, with_pins, without_missed
from swe_flywheel.verifiers.hardening.gate import objection
from swe_flywheel.verifiers.hardening.statement_additions import completed, untold_names
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.probes.rewrites import SHAPES
from swe_flywheel.verifiers.records import Doubt, Judgement, LabelName, Rollout, SealedCheck, Verifier
from swe_flywheel.verifiers.rollouts.task_history import RolloutEntry, TaskHistory

_AROUND_A_FINDING = 16


class Revision:
    """Leaves the accepted version in the grader. With `by_telling`, the statement gives way and not the tests."""

    def __init__(self, grader: Grader, dossier: TaskHistory, oracle: Oracle, by_telling: bool) -> None:
        self._grader, self._dossier, self._oracle, self._by_telling = grader, dossier, oracle, by_telling
        self._blobs, self._secrets = grader.home.blobs, dossier.case.secrets(grader.home)
        self._labels = {entry.rollout.id: entry.label for entry in dossier.entries()}
        self.judged: list[tuple[Rollout, Opinion]] = []
        """The gate's fresh probes, and rollouts whose label was retracted."""
        self.relaxed_tests = False
        self._verifier = next_version(dossier.case.verifier).but(hardened=True, held=False)

    @property
    def _verifier(self) -> Verifier:
        return self._grader.case.verifier

    @_verifier.setter
    def _verifier(self, verifier: Verifier) -> None:
        self._grader.case = self._dossier.case.but(verifier=verifier, quarantine=None)

    def carry_out(self) -> None:
        """Raises `Unmendable`."""
        is_fresh = not self._dossier.case.verifier.hardened and Roles(self._dossier.case.environment.recipe).python
        if is_fresh:
            self._make_fair()
        for entry in self._dossier.entries():
            if entry.finding == "false_negative":
                self._let_pass(entry.rollout, entry.label)
        self._retract_overruled()
        self._retract_misread()
        if is_fresh:
            self._verifier = with_pins(
                self._grader, first_pins(self._verifier, self._oracle), "calls around the change"
            )
        for entry in self._dossier.entries():
            if entry.label.label == "wrong" and entry.rollout.id in self._labels:
                self._make_fail(entry)
        if self._verifier.changes or self._dossier.case.quarantine:
            self._pass_the_gate()
        self._verifier = marked_if_forgeable(self._grader)

    def _make_fair(self) -> None:
        grader = self._grader
        if self._dossier.case.task.is_historical:
            self._verifier = completed(
                self._verifier, self._secrets, untold_names(grader.start, grader.gold, self._verifier)
            )
            self._relax(unasked_in_targets(grader))
        self._verifier = without_tests(self._verifier, flaky_suspects(grader), "that gold passes only some of the time")

    def _relax(self, relaxation: Relaxation) -> None:
        self._verifier = without_tests(
            self._verifier, relaxation.unreliable, "whose outcome depends on chance or order"
        )
        if self._by_telling:
            self._verifier = completed(self._verifier, self._secrets, relaxation.required)
        else:
            self._verifier = relaxed(self._blobs, self._verifier, relaxation)
            self.relaxed_tests |= bool(relaxation.files or relaxation.waivers)

    def _let_pass(self, rollout: Rollout, label: Judgement) -> None:
        """A model's word alone loosens nothing, and only a person's drops a test for no traceable cause."""
        grader, patch = self._grader, self._blobs.get(rollout.patch)
        if label.source == "model" or decided(grader, patch).verdict == "pass":
            return
        with suppress(PatchError):
            self._verifier = without_missed(grader, grader.graded_tree(patch), f"rollout {rollout.id}", sealed_too=True)
            if relaxation := unfair_failures(grader, patch):
                self._relax(relaxation)
            elif label.source == "person":
                failed = decided(grader, patch, quick=False).failed_checks
                self._verifier = without_tests(self._verifier, failed, "that a correct patch fails")

    def _retract_overruled(self) -> None:
        """A person's label outranks the oracle's, and so does all that follows from it."""
        witnessed = [entry for entry in self._dossier.entries() if entry.label.witness]
        witnesses = [entry.label.witness for entry in witnessed if entry.label.witness]
        for patch in self._dossier.accepted() if witnessed else ():
            with suppress(PatchError):
                seen = self._grader.observe(self._grader.graded_tree(self._blobs.get(patch)), witnesses).calls
                for entry, witness in zip(witnessed, witnesses, strict=True):
                    if entry.rollout.id in self._labels and not (
                        witness.call in seen and witness.accepts(seen[witness.call])
                    ):
                        self._judge_again(entry)

    def _retract_misread(self) -> None:
        """An earlier release may have called a patch malformed, or a cheat, that is now read as honest work."""
        for entry in self._dossier.entries():
            is_by_reading = (entry.label.source, entry.label.label) == ("construction", "wrong")
            if is_by_reading and entry.rollout.origin != "probe":
                patch = self._blobs.get(entry.rollout.patch)
                if decided(self._grader, patch).verdict == "pass":
                    self._retract(entry)
                    self.judged.append((entry.rollout, opinion(self._grader, self._oracle, patch)))

    def _retract(self, entry: RolloutEntry) -> None:
        del self._labels[entry.rollout.id]
        retracted = self._verifier.but(retracted=(*self._verifier.retracted, entry.label.id))
        self._verifier = noting(retracted, f"retracted the label of rollout {entry.rollout.id}")

    def _judge_again(self, entry: RolloutEntry) -> None:
        self._retract(entry)
        found = self._oracle.compare(self._grader.graded_tree(self._blobs.get(entry.rollout.patch)), shrink=True)
        overruled = Doubt(
            kind="differs from gold", evidence=f"like a patch that a person accepted; {entry.label.evidence}"
        )
        self.judged.append((entry.rollout, found if isinstance(found, Judgement) else overruled))

    def _make_fail(self, entry: RolloutEntry) -> None:
        rollout, label, grader = entry.rollout, entry.label, self._grader
        patch = self._blobs.get(rollout.patch)
        is_real = rollout.origin != "probe" and entry.finding is not None
        if not (is_real or decided(grader, patch).verdict == "pass") or (label.source == "model" and not label.witness):
            return
        tree = grader.graded_tree(patch)
        if witness := label.witness or self._witness(entry):
            self._verifier = with_witnesses(self._verifier, [witness])
        if is_real and label.source != "model" and self._oracle.inputs:
            around = closer_look(grader, self._oracle, tree).missed(tree)[:_AROUND_A_FINDING]
            self._verifier = with_pins(grader, around, f"more calls that rollout {rollout.id} gets wrong")
        if label.source != "model" and decided(grader, patch).verdict == "pass":
            raise Unmendable(f"rollout {rollout.id} is wrong and passes, and no call tells it from gold")

    def _witness(self, entry: RolloutEntry) -> SealedCheck | None:
        """Once a person has called a patch wrong, a difference that it might have been free to make will do."""
        found = self._oracle.compare(self._grader.graded_tree(self._blobs.get(entry.rollout.patch)), shrink=True)
        doubts = [one.doubts[entry.rollout.id] for one in self._dossier.examinations if entry.rollout.id in one.doubts]
        fitting = [one for one in (found, *doubts) if isinstance(one, Judgement) or entry.label.source == "person"]
        return next((one.witness for one in fitting if one and one.witness), None)

    def _pass_the_gate(self) -> None:
        grader, dossier = self._grader, self._dossier
        prober = Prober(grader, self._oracle, f"gate {self._verifier.version}")
        fresh: list[Probe] = [
            *prober.rewrite(seeded(self._verifier.id).sample(SHAPES, 3)),
            *prober.slipping_through({one.patch for one in dossier.rollouts}),
        ]
        self.judged += fresh
        labelled = [(one, found) for one, found in self.judged if isinstance(found, Judgement)]
        for rollout, found in labelled:
            if found.label == "correct":
                self._let_pass(rollout, found)
        labelled += [(e.rollout, e.label) for e in dossier.entries() if e.rollout.id in self._labels]
        trials = [(one, found) for one, found in labelled if found.source != "model" and self._binds(one, found.label)]
        for rollout, found in trials:
            if found.label == "correct":
                self._spare(rollout)
        # Only now, since a pin that was just unsealed may have been all that stopped one.
        for rollout, found in trials:
            if found.witness and decided(grader, self._blobs.get(rollout.patch)).verdict == "pass":
                self._verifier = with_witnesses(self._verifier, [found.witness])
        if reason := objection(grader, [(one, found.label) for one, found in trials]):
            raise Unmendable(f"the gate refused the mended verifier: {reason}")

    def _spare(self, rollout: Rollout) -> None:
        """A pin is a guess at what is specified, so it gives way to a patch that is known to be right."""
        patch = self._blobs.get(rollout.patch)
        if any(map(self._grader.is_sealed, decided(self._grader, patch).failed_checks)):
            tree = self._grader.graded_tree(patch)
            self._verifier = without_missed(self._grader, tree, f"rollout {rollout.id}", sealed_too=False)

    def _binds(self, rollout: Rollout, label: LabelName) -> bool:
        """Once the statement asks for more, a patch that lacks it may go on failing."""
        told_more = self._verifier.statement != self._dossier.case.verifier.statement
        grade = self._dossier.grades.get(rollout.id)
        return not (told_more and label == "correct" and grade and grade.verdict == "fail")
