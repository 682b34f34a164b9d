"""One mined task, with the operations that tests apply to its verifier: grading, labelling, auditing, hardening."""

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.audit.report import audit_report
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.cases import load_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.rollouts.grades_and_labels import label_by_person
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions
from swe_flywheel.verifiers.rollouts.task_history import load_task_history
from tests.helpers import PRICES, case_for, patch_of


def fix(*lines):
    """Make the edit that puts these lines before the last one of the shop's `clamp`."""
    return {PRICES: ("    return value\n", "".join(f"    {line}\n" for line in (*lines, "return value")))}


TESTED_INPUTS_ONLY = fix("if value in (15, 99):", "    return high")
RIGHT = fix("value = min(value, high)")


class Bench:
    def __init__(self, home, kind="commit", function="clamp"):
        self.home = home
        self.task = case_for(home, kind, function).task

    @property
    def case(self):
        return load_cases(self.home.store, [self.task])[0]

    @property
    def history(self):
        return load_task_history(self.home.store, self.case)

    def patch(self, *edits):
        return patch_of(starting_tree(self.home, self.task), *edits)

    def verdict(self, *edits):
        """Grade the edits without keeping the patch, so that no audit sees it."""
        return Grader(self.home, self.case).grade(self.patch(*edits), quick=True).verdict

    def submit(self, *edits, label=None):
        """Grade the edits as a prediction, which is kept as a rollout, and give it a person's `label`."""
        prediction = Prediction("", self.task.id, "a model", self.patch(*edits))
        (result,) = grade_predictions(self.home, [prediction], cache=True)
        if label:
            label_by_person(self.home.store, result["rollout"][:8], label, "")
        return result

    def audit(self):
        return audit_report(audit(self.home, on_threads, [self.case]))

    def harden(self, **options):
        histories = audit(self.home, on_threads, [self.case], measure=False)
        return harden(self.home, on_threads, histories, **options)

    def finding(self, result):
        """Audit the task, and return its finding about a result of `submit`, if there is one."""
        findings = self.audit()["findings"]
        return next((finding for finding in findings if finding["rollout"] == result["rollout"]), None)
