import pytest

from swe_flywheel.environments.sets.quality_gate import QualityGateFailed, check_quality
from swe_flywheel.infra.settings.sections import QualitySettings

pytestmark = pytest.mark.slow


def row(name, **fields):
    good = {"instance_id": name, "kind": "commit", "split": "train", "problem_statement": "s", "patch": "p"}
    good |= {"environment": "e", "verifier_version": 1, "FAIL_TO_PASS": ["t"], "PASS_TO_PASS": [], "leaked_lines": 0}
    return good | {"license": "proprietary", "repository": "ours", "code": name, "fingerprint": name} | fields


def broken_rules(rows):
    with pytest.raises(QualityGateFailed) as caught:
        check_quality("s", rows, QualitySettings())
    assert all(ids[0] in str(caught.value) for ids in caught.value.rows.values())
    return {rule.partition(",")[0]: ids for rule, ids in caught.value.rows.items()}


def test_a_sound_set_passes():
    check_quality("s", [row("good")], QualitySettings())


def test_each_rule_names_the_rows_that_break_it():
    rows = [
        row("good"),
        *[row("twin")] * 2,
        row("vacuous", FAIL_TO_PASS=[]),
        row("untyped", verifier_version="1"),
        row("leaky", leaked_lines=1),
        row("here", code="same"),
        row("there", code="same", split="test"),
        row("unlicensed", license=None),
        row("benchmark", repository="Scikit_Learn"),
    ]
    assert broken_rules(rows) == {
        "repeated id": ["twin", "twin"],
        "empty FAIL_TO_PASS": ["vacuous"],
        "verifier_version is no int": ["untyped"],
        "statement leaks the fix": ["leaky"],
        "code shared between splits": ["here", "there"],
        "no licence": ["unlicensed"],
        "a benchmark's repository": ["benchmark"],
    }


def test_one_kind_of_change_may_not_crowd_a_set():
    changes = ["deletion"] * 40 + ["logic", "order", "constant"] * 5
    rows = [row(str(index), kind="mutation", change=change) for index, change in enumerate(changes)]
    assert broken_rules(rows) == {"too many of one kind of change": list(map(str, range(40)))}
