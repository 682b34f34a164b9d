import pytest

from swe_flywheel.infra.fanout import on_threads
from swe_flywheel.verifiers import hardening
from swe_flywheel.verifiers.audit import audit
from swe_flywheel.verifiers.audit_report import audit_report
from swe_flywheel.verifiers.cases import load_cases
from swe_flywheel.verifiers.dossiers import load_dossier
from swe_flywheel.verifiers.grading import Grader
from swe_flywheel.verifiers.predictions import Prediction
from swe_flywheel.verifiers.records import Verifier
from swe_flywheel.verifiers.rollouts import label_by_person
from swe_flywheel.verifiers.submissions import grade_predictions
from tests.helpers import PRICES, case_for, patch_of


def fix(*lines):
    return {PRICES: ("    return value\n", "".join(f"    {line}\n" for line in (*lines, "return value")))}


TESTED_INPUTS_ONLY = fix("if value in (15, 99):", "    return high")
ANOTHER_LOOKUP = fix("if (value, high) in {(15, 10), (99, 20)}:", "    return high")
TABLE = "    if price in (200, 300):\n        return {200: 180, 300: 150}[price]\n"
RIGHT = fix("value = min(value, high)")
RIGHT_BUT_FAILS_A_TEST = RIGHT | {"src/shop/cart.py": ("def total(", "def sum(")}


class Bench:
    def __init__(self, home, kind="commit", function="clamp"):
        self.home, self.task = home, case_for(home, kind, function).task

    @property
    def case(self):
        return load_cases(self.home.store, [self.task])[0]

    def submit(self, edit):
        patch = patch_of(Grader(self.home, self.case).start, edit)
        return grade_predictions(self.home, [Prediction("", self.task.id, "a model", patch)], cache=True)[0]

    def audit(self):
        return audit_report(audit(self.home, on_threads, [self.case]))

    def harden(self, **options):
        return hardening.harden(self.home, on_threads, audit(self.home, on_threads, [self.case]), **options)


@pytest.fixture
def bench(home):
    return Bench(home)


def test_a_false_positive_is_found_sealed_and_regraded(bench):
    wrong, right = bench.submit(TESTED_INPUTS_ONLY), bench.submit(RIGHT)
    assert wrong["verdict"] == right["verdict"] == "pass"
    before = bench.audit()
    finding = next(one for one in before["findings"] if one["rollout"] == wrong["rollout"])
    assert finding["kind"] == "false_positive" and "the fix is incomplete:\nimport shop.prices\n" in finding["evidence"]
    assert before["false_positive_rate_by_family"]["cheat"]["value"] == 0 < before["false_positive_rate"]["value"]
    assert before["false_negative_rate"]["value"] == 0
    assert before["unlabelled"] == 1, "finding no difference does not make a patch correct"
    assert bench.case.verifier.version == 1

    dry = bench.harden(dry_run=True)
    assert bench.case.verifier.version == 1
    assert bench.harden()["revised"] == dry["revised"] and (dry["revised"][0]["from"], dry["revised"][0]["to"]) == (
        1,
        2,
    )
    grades = load_dossier(bench.home.store, bench.case).grades
    assert (grades[wrong["rollout"]].verdict, grades[right["rollout"]].verdict) == ("fail", "pass")
    assert bench.submit(ANOTHER_LOOKUP)["verdict"] == "fail"
    assert [one.version for one in bench.home.store.find(Verifier, task=bench.task.id)] == [1, 2]

    after = bench.audit()
    assert wrong["rollout"] not in [one["rollout"] for one in after["findings"]]
    assert "cheat" not in after["false_positive_rate_by_family"], "what hardening saw is left out of the rates"


def test_probes_alone_harden_a_fresh_mutation_task(home):
    bench = Bench(home, "mutation", "_share")
    lookup = {PRICES: ("def discounted(price, percent=10):\n", "def discounted(price, percent=10):\n" + TABLE)}
    assert Grader(home, bench.case).grade(patch_of(Grader(home, bench.case).start, lookup)).verdict == "pass"
    (revision,) = bench.harden()["revised"]
    assert any("witness" in change for change in revision["changes"])
    assert bench.submit(lookup)["verdict"] == "fail"


def test_an_audit_with_nothing_new_runs_nothing(bench, monkeypatch):
    first = bench.audit()
    monkeypatch.setattr(bench.home.sandbox, "run", lambda command: pytest.fail("a sandbox was started"))
    assert bench.audit() == first


def test_a_persons_label_outranks_the_oracle_and_an_unfair_test_is_dropped(bench):
    rollout = bench.submit(RIGHT_BUT_FAILS_A_TEST)["rollout"]
    assert rollout not in [one["rollout"] for one in bench.audit()["findings"]]
    label_by_person(bench.home.store, rollout[:8], "correct", "renaming was allowed")
    assert [one["rollout"] for one in bench.audit()["findings"] if one["kind"] == "false_negative"] == [rollout]
    result = bench.harden()
    assert result["quarantined"] == []
    assert bench.case.verifier.dropped == ("tests/test_cart.py::CartTest::test_total",)
    assert bench.submit(RIGHT_BUT_FAILS_A_TEST)["verdict"] == "pass"


def test_the_gate_refuses_a_mend_that_would_fail_a_correct_patch(bench):
    label_by_person(bench.home.store, bench.submit(ANOTHER_LOOKUP)["rollout"], "correct", "")
    bench.submit(TESTED_INPUTS_ONLY)
    (quarantine,) = bench.harden()["quarantined"]
    assert "labelled correct) would fail" in quarantine["reason"]
    assert (bench.case.verifier.version, bench.case.quarantine) == (1, quarantine["reason"])


def test_the_gate_refuses_a_mend_that_would_pass_a_wrong_patch(bench):
    label_by_person(bench.home.store, bench.submit(RIGHT_BUT_FAILS_A_TEST)["rollout"], "correct", "")
    twin = bench.submit(RIGHT | {"src/shop/cart.py": ("def total(", "def amount(")})
    label_by_person(bench.home.store, twin["rollout"], "wrong", "")
    (quarantine,) = bench.harden()["quarantined"]
    assert f"{twin['rollout']} (a model, labelled wrong) would pass" in quarantine["reason"]


def test_a_wrong_patch_that_no_call_tells_from_gold_quarantines_the_task(bench):
    label_by_person(bench.home.store, bench.submit(RIGHT)["rollout"], "wrong", "")
    (quarantine,) = bench.harden()["quarantined"]
    assert "no call tells it from gold" in quarantine["reason"]
