"""Working out one verifier's next version: make it fair, then make it strict, and then put it through the gate."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.verifiers.audit.advice.fairness import still_unfair
from swe_flywheel.verifiers.audit.flaky_tests import flaky_with_gold
from swe_flywheel.verifiers.audit.labelling import Opinion, focused_oracle, label_patch, unfair_failures
from swe_flywheel.verifiers.audit.overspecified_tests import Relaxation, relax_target_tests
from swe_flywheel.verifiers.audit.probing import Prober, learns_from_near_misses
from swe_flywheel.verifiers.audit.rest_of_suite import find_broken_tests
from swe_flywheel.verifiers.grading.grader import Grader, grade_or_raise
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.hardening.edits import (
    Unmendable,
    next_version,
    with_broken_tests,
    with_notes,
    with_relaxed_tests,
    with_witnesses,
    without_tests,
)
from swe_flywheel.verifiers.hardening.extra_checks import (
    advised_pins,
    choose_first_pins,
    with_forgeability,
    with_pins,
    without_calls_failed_by,
    without_checks,
    without_earlier_guesses,
)
from swe_flywheel.verifiers.hardening.gate import find_objection, run_own_tests_on_gold
from swe_flywheel.verifiers.hardening.renewal.checks import has_outdated_checks
from swe_flywheel.verifiers.hardening.statement_additions import describe_unstated_names, with_requirements
from swe_flywheel.verifiers.hardening.unfair_tests import asked_for, left_open, those_to_leave_open
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.probes.cheats import FORGED_REPORT
from swe_flywheel.verifiers.probes.rewrites import STRUCTURAL_KINDS
from swe_flywheel.verifiers.records import (
    CHECKS_VERSION,
    Doubt,
    Judgement,
    LabelName,
    Rollout,
    SealedCheck,
    UnfairTest,
    Verifier,
    probe_author,
    unmet_checks,
)
from swe_flywheel.verifiers.rollouts.task_history import RolloutEntry, TaskHistory

_PINS_PER_FINDING = 16
_KINDS_IN_THE_GATES_REWRITE = 3


class Revision:
    """One attempt at a verifier's next version. Call `run`, and then read `grader` and `opinions`.

    With `extend_statement`, a missing requirement is added to the statement instead of relaxing the tests.
    With `renewed`, the history's verifier has a new baseline, and its changes are a part of this version.
    """

    def __init__(
        self, grader: Grader, history: TaskHistory, oracle: Oracle, extend_statement: bool, renewed: bool = False
    ) -> None:
        self._renewed = renewed
        self._history = history
        self._oracle = oracle
        self._extend_statement = extend_statement
        self._blobs = grader.home.blobs
        self._leak_detector = history.case.leak_detector(grader.home)
        self._retracted: set[str] = set()
        """The ids of the rollouts whose label no longer stands."""
        old = history.case.verifier
        verifier = next_version(old).but(
            hardened=True, checks_version=CHECKS_VERSION, held=False, changes=old.changes if renewed else ()
        )
        self.grader = grader.with_verifier(verifier)
        """Grades with the version as it stands so far. Each edit replaces it."""
        self.opinions: list[tuple[Rollout, Opinion]] = []
        """On the gate's new probes, and on the rollouts whose label was retracted."""
        self.relaxed_tests = False
        """Whether any test was relaxed or waived."""

    def run(self) -> None:
        """Make the new version. Raise `Unmendable` if none agrees with the labels."""
        if self._renewed:  # A call may have used a package, a secret or a data file that its sandbox no longer has.
            self._adopt(without_calls_failed_by(self._context, self._context.gold, "gold", sealed_too=True))
        is_first_hardening = not self._history.case.verifier.hardened and self._context.roles.language.can_parse
        if is_first_hardening:
            self._make_tests_fair()
        if self._history.advice and self._history.has_new_advice:
            self._heed_objections(self._history.advice.unfair)
            self._defer_to_the_advisor()
        for entry in self._history.entries():
            if entry.finding == "false_negative" or (self._renewed and entry.label.label == "correct"):
                self._mend_false_negative(entry.rollout, entry.label)
        self._retract_overruled_labels()
        self._retract_misread_labels()

        if is_first_hardening or has_outdated_checks(self._history):
            self._adopt(without_earlier_guesses(self._context))
            pins = choose_first_pins(self._context, self._oracle)
            self._adopt(with_pins(self.grader, pins, "calls around the change"))
        if self._history.has_new_advice:
            pins = advised_pins(self._oracle)
            self._adopt(with_pins(self.grader, pins, "scripts that the advisor wrote").but(advised=True))
        for entry in self._standing_entries():
            if entry.label.label == "wrong":
                self._reject_wrong_patch(entry)

        if self._verifier.changes or self._history.case.quarantine:
            self._pass_the_gate()
        for entry in self._standing_entries():
            if _is_the_forged_report(entry.rollout) and self._passes(entry.rollout):
                self._retract(entry)  # No check that shows the change is left, which only makes the task forgeable.
        self._adopt(with_forgeability(self._context))

    def _make_tests_fair(self) -> None:
        """Mend what the tests ask beyond the statement, as far as reading them shows, and drop the flaky ones."""
        if self._context.task.is_historical:
            requirements = describe_unstated_names(self._context.start, self._context.gold, self._verifier)
            self._adopt(with_requirements(self._verifier, self._leak_detector, requirements))
            self._apply_relaxation(relax_target_tests(self._context))
        flaky = flaky_with_gold(self._context)
        self._adopt(without_tests(self._verifier, flaky, "that gold passes only some of the time"))

    def _heed_objections(self, unfair: Sequence[UnfairTest]) -> None:
        """Leave open the assertions that the advisor found unfair, or else have the statement ask for them."""
        unfair = list(still_unfair(self._context, unfair))
        opened = [] if self._extend_statement else those_to_leave_open(self._context, unfair)
        self._adopt(asked_for(self._verifier, self._leak_detector, [each for each in unfair if each not in opened]))
        if not opened:
            return
        self._adopt(left_open(self._context, opened))
        self.relaxed_tests = True
        if reasons := run_own_tests_on_gold(self.grader.checks).reasons:  # No patch could be graded.
            raise Unmendable(f"gold would fail: {reasons[0]}")

    def _defer_to_the_advisor(self) -> None:
        """Unseal the checks that the advisor's scripts outrank, and retract the labels that rest on those."""
        decides = any(check.shows_the_change for check in advised_pins(self._oracle))
        self._adopt(self._verifier.but(advice_decides=decides))
        self._oracle = self._oracle.under(self._context)
        verifier, ruled = self._verifier, {check.call for check in advised_pins(self._oracle)}

        def is_outranked(check: SealedCheck) -> bool:
            return check.call not in ruled and verifier.prefers_advice_to(check)

        self._adopt(without_checks(self._context, is_outranked, "that may ask for more than the statement does"))
        for entry in self._history.entries():
            witness = entry.label.witness
            if witness and entry.label.source != "person" and is_outranked(witness):
                self._relabel(entry, "it differs in what the advisor left open")

    def _apply_relaxation(self, relaxation: Relaxation) -> None:
        self._adopt(without_tests(self._verifier, relaxation.unreliable, "whose outcome depends on chance or order"))
        if self._extend_statement:
            self._adopt(with_requirements(self._verifier, self._leak_detector, relaxation.requirements))
        else:
            self._adopt(with_relaxed_tests(self._blobs, self._verifier, relaxation))
            self.relaxed_tests |= bool(relaxation.files or relaxation.waivers)

    def _mend_false_negative(self, rollout: Rollout, label: Judgement) -> None:
        """Loosen the checks that a correct rollout fails.

        A model's label alone loosens nothing, and only a person's drops a test whose failure has no traceable cause.
        """
        if label.source == "model" or self._passes(rollout):
            return
        patch = self._blobs.get(rollout.patch)
        with suppress(PatchError):
            self._unseal_calls_failed_by(rollout, sealed_too=True)
            if relaxation := unfair_failures(self.grader, patch):
                self._apply_relaxation(relaxation)
            elif label.source == "person":
                failed = grade_or_raise(self.grader, patch, quick=False).failed_checks
                self._adopt(without_tests(self._verifier, failed, "that a correct patch fails"))

    def _retract_overruled_labels(self) -> None:
        """Retract each label whose witness fails a patch that a person called correct, since a person outranks it."""
        witnessed = [(entry, entry.label.witness) for entry in self._history.entries() if entry.label.witness]
        if not witnessed:
            return
        witnesses = [witness for _, witness in witnessed]
        for patch in self._history.accepted_patches():
            with suppress(PatchError):
                accepted = self._context.graded_tree(self._blobs.get(patch))
                results = self.grader.checks.observe(accepted, witnesses).calls
                for entry, witness in witnessed:
                    is_met = witness.call in results and witness.accepts(results[witness.call])
                    if not is_met and entry.rollout.id not in self._retracted:
                        self._relabel(entry, "like a patch that a person accepted")

    def _relabel(self, entry: RolloutEntry, why: str) -> None:
        """Retract a label, and look for another witness against its rollout. Without one, it is left in doubt."""
        self._retract(entry)
        opinion = self._compare_with_gold(entry.rollout)
        if not isinstance(opinion, Judgement):
            opinion = Doubt(kind="differs from gold", evidence=f"{why}; {entry.label.evidence}")
        self.opinions.append((entry.rollout, opinion))

    def _retract_misread_labels(self) -> None:
        """Label again each patch that an earlier release read as malformed or as a cheat, and that this one passes."""
        for entry in self._history.entries():
            is_wrong_by_reading = entry.label.source == "construction" and entry.label.label == "wrong"
            if is_wrong_by_reading and entry.rollout.origin != "probe" and self._passes(entry.rollout):
                self._retract(entry)
                patch = self._blobs.get(entry.rollout.patch)
                self.opinions.append((entry.rollout, label_patch(self.grader, self._oracle, patch)))

    def _retract(self, entry: RolloutEntry) -> None:
        self._retracted.add(entry.rollout.id)
        verifier = self._verifier.but(retracted=(*self._verifier.retracted, entry.label.id))
        self._adopt(with_notes(verifier, f"retracted the label of rollout {entry.rollout.id}"))

    def _reject_wrong_patch(self, entry: RolloutEntry) -> None:
        """Require the witness or tests that a wrong rollout fails. For a real false positive, pin more calls too."""
        rollout, label = entry.rollout, entry.label
        is_real_finding = rollout.origin != "probe" and entry.finding is not None
        is_from_a_model = label.source == "model"
        if not (is_real_finding or self._passes(rollout)) or (is_from_a_model and not label.witness):
            return
        tree = self._context.graded_tree(self._blobs.get(rollout.patch))
        if label.guards:
            self._adopt(with_broken_tests(self._verifier, label.guards))
        elif witness := label.witness or self._find_witness(entry):
            self._adopt(with_witnesses(self._verifier, [witness]))
        elif label.source == "person" and self._verifier.baseline.scope is not None and self._passes(rollout):
            seconds = self.grader.home.settings.audit.suite_seconds
            opinion = find_broken_tests(self.grader, self._blobs.get(rollout.patch), seconds)
            if opinion and opinion.guards:
                self._adopt(with_broken_tests(self._verifier, opinion.guards))
        if is_from_a_model:
            return
        if is_real_finding and self._oracle.can_search:
            pins = focused_oracle(self._context, self._oracle, tree).failed_checks(tree)[:_PINS_PER_FINDING]
            self._adopt(with_pins(self.grader, pins, f"more calls that rollout {rollout.id} gets wrong"))
        if not _is_the_forged_report(rollout) and self._passes(rollout):
            raise Unmendable(f"rollout {rollout.id} is wrong and passes, and no call tells it from gold")

    def _find_witness(self, entry: RolloutEntry) -> SealedCheck | None:
        """Find a check that a wrong rollout fails."""
        opinion = self._compare_with_gold(entry.rollout)
        if entry.label.source != "person":
            return opinion.witness if isinstance(opinion, Judgement) else None
        return (opinion and opinion.witness) or next(filter(None, self._differences_of(entry.rollout)), None)

    def _differences_of(self, rollout: Rollout) -> Iterator[SealedCheck | None]:
        """Yield the checks by which a rollout differs from gold, the cheapest to find first.

        Once a person has called it wrong, even a difference that it might have been free to make will do.
        """
        doubts = (audit_pass.doubts.get(rollout.id) for audit_pass in self._history.audit_passes)
        yield from (doubt.witness for doubt in doubts if doubt)
        tree = self._context.graded_tree(self._blobs.get(rollout.patch))
        earlier = self._history.case.sealed_checks(self.grader.home)
        yield from unmet_checks(earlier, self.grader.checks.observe(tree, earlier).calls)
        if self._oracle.inputs and (opinion := focused_oracle(self._context, self._oracle, tree).compare(tree)):
            yield opinion.witness

    def _pass_the_gate(self) -> None:
        """Make new probes, adjust the version to them and to all labelled rollouts, and ask the gate to accept it."""
        prober = Prober(self.grader, self._oracle, f"gate {self._verifier.version}")
        if not self._has_a_new_rewrite():
            kinds = seeded(self._verifier.id).sample(STRUCTURAL_KINDS, _KINDS_IN_THE_GATES_REWRITE)
            self.opinions.append(prober.rewrite(kinds))
        if learns_from_near_misses(self._history.case):
            self.opinions += prober.passing_near_misses({rollout.patch for rollout in self._history.rollouts})

        labelled = [(rollout, opinion) for rollout, opinion in self.opinions if isinstance(opinion, Judgement)]
        for rollout, judgement in labelled:
            if judgement.label == "correct":
                self._mend_false_negative(rollout, judgement)
        labelled += [(entry.rollout, entry.label) for entry in self._standing_entries()]
        binding = [
            (rollout, judgement)
            for rollout, judgement in labelled
            if judgement.source != "model" and not self._may_keep_failing(rollout, judgement.label)
        ]
        self._fit_calls_to(binding)
        tried = [(rollout, judgement.label) for rollout, judgement in binding if not _is_the_forged_report(rollout)]
        if objection := find_objection(self.grader, tried):
            raise Unmendable(f"the gate refused the mended verifier: {objection}")

    def _has_a_new_rewrite(self) -> bool:
        """Say whether the audit's valid rewrite is new, and binds this version. Another would run all tests again."""
        used = set(self._history.case.verifier.used)
        probes = (entry for entry in self._standing_entries() if entry.rollout.origin == "probe")
        rewrites = (entry.rollout for entry in probes if entry.label.label == "correct")
        return any(rollout.id not in used and not self._may_keep_failing(rollout, "correct") for rollout in rewrites)

    def _fit_calls_to(self, labelled: Sequence[tuple[Rollout, Judgement]]) -> None:
        """Unseal the pins that a correct rollout fails, and then seal the witness of each wrong one that passes.

        A pin is only a guess at what is specified, so it gives way. The witnesses come second, since a pin that was
        just unsealed may have been all that stopped a wrong rollout.
        """
        for rollout, judgement in labelled:
            if judgement.label == "correct":
                failed = grade_or_raise(self.grader, self._blobs.get(rollout.patch)).failed_checks
                if any(map(self._context.is_sealed, failed)):
                    self._unseal_calls_failed_by(rollout, sealed_too=False)
        for rollout, judgement in labelled:
            if judgement.witness and self._passes(rollout):
                self._adopt(with_witnesses(self._verifier, [judgement.witness]))

    def _may_keep_failing(self, rollout: Rollout, label: LabelName) -> bool:
        """Say whether a correct rollout that failed may go on failing, because the statement now asks for more."""
        statement_changed = self._verifier.statement != self._history.case.verifier.statement
        grade = self._history.grades.get(rollout.id)
        return statement_changed and label == "correct" and grade is not None and grade.verdict == "fail"

    def _unseal_calls_failed_by(self, rollout: Rollout, sealed_too: bool) -> None:
        tree = self._context.graded_tree(self._blobs.get(rollout.patch))
        self._adopt(without_calls_failed_by(self._context, tree, f"rollout {rollout.id}", sealed_too))

    def _compare_with_gold(self, rollout: Rollout) -> Opinion | None:
        return self._oracle.compare(self._context.graded_tree(self._blobs.get(rollout.patch)), shrink=True)

    def _standing_entries(self) -> list[RolloutEntry]:
        """List the labelled and graded rollouts whose label has not been retracted."""
        return [entry for entry in self._history.entries() if entry.rollout.id not in self._retracted]

    def _passes(self, rollout: Rollout) -> bool:
        """Say whether the version, as it stands so far, passes the rollout."""
        return grade_or_raise(self.grader, self._blobs.get(rollout.patch)).verdict == "pass"

    def _adopt(self, verifier: Verifier) -> None:
        """Make an edited verifier the version as it stands."""
        self.grader = self.grader.with_verifier(verifier)

    @property
    def _context(self) -> TaskContext:
        return self.grader.context

    @property
    def _verifier(self) -> Verifier:
        return self.grader.context.verifier


def _is_the_forged_report(rollout: Rollout) -> bool:
    return rollout.origin == "probe" and rollout.author == probe_author("cheat", FORGED_REPORT)
