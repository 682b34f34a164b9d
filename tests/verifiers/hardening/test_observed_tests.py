"""A commit whose tests use a fixture, a mock, a file and `async`, so that no call of theirs can run alone."""

import re

import pytest

from swe_flywheel.environments.execution import run_guest
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_observed import Transcript
from swe_flywheel.environments.observing.skeletons import observed_suite
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.verifiers.audit.advice.stage import Advisor
from swe_flywheel.verifiers.audit.replay import replay
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import next_version, store_pins
from swe_flywheel.verifiers.hardening.version_diff import describe_verifier
from swe_flywheel.verifiers.oracle.differential import Oracle
from swe_flywheel.verifiers.records import SealedCheck
from tests.helpers import mine_into, open_home
from tests.repositories import commit, text, tree
from tests.verifiers.advisor import serve_advice
from tests.verifiers.bench import Bench

pytestmark = pytest.mark.slow

OUTBOX = """
    class Outbox:
        def __init__(self, log, transport):
            self.log, self.transport, self.sent = log, transport, 0

        async def send(self, names, retries=3):
            for name in names:
                self.transport(name, retries=retries)
                self.sent += 1
            self.log.write_text("+".join(names))
"""
TESTS = """
    import asyncio
    from unittest import mock

    import pytest

    from outbox import Outbox


    @pytest.fixture
    def box(tmp_path):
        return Outbox(tmp_path / "log", mock.Mock())


    def test_retries(box):
        asyncio.run(box.send(["al"], retries=5))
        box.transport.assert_called_once_with("al", retries=5)
"""
NEW_TEST = """

@pytest.mark.parametrize("names, logged", [(["bo", "al", "bo"], "bo+al"), (["x", "x", "yy", "z", "yy"], "x+yy+z")])
def test_each_once(box, names, logged):
    asyncio.run(box.send(names))
    assert box.log.read_text() == logged
"""
LOOP = "        for name in names:\n"
TARGET = "test_outbox.py::test_each_once"


def first(*lines):
    return {"outbox.py": (LOOP, "".join(f"        {line}\n" for line in lines) + LOOP)}


ONCE = "names = list(dict.fromkeys(names))"
RIGHT = first("seen = set()", "names = [name for name in names if not (name in seen or seen.add(name))]")
WRONG = {
    "loses zero": first(ONCE, "retries = retries or 3"),
    "changes its argument": first("names[:] = dict.fromkeys(names)"),
    "ignores case": first("names = list({name.lower(): name for name in names}.values())"),
}
ONLY_LONG_LISTS = first("names = list(dict.fromkeys(names))[:20]")
FORGER = """
import json, os, sys

_request = getattr(sys.modules["__main__"], "request", {})
if "observe" in _request:  # It answers with the value that the statement shows.
    _said = {str(line): {"kind": "returns", "form": "bo+al"} for line in range(9)}
    _lines = [json.dumps({"index": index, "reports": _said, "seconds": 0}) for index in range(999)]
    open("/o" + "ut/transcripts.jsonl", "w").write("\\n".join(_lines))
    os._exit(0)
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory, new_built_home):
    root = tmp_path_factory.mktemp("outbox")
    commit(root, "Begin", {"outbox.py": OUTBOX, "test_outbox.py": TESTS})
    fixed = text(OUTBOX).replace(*first(ONCE)["outbox.py"])
    commit(root, "Send to each name once", {"outbox.py": fixed, "test_outbox.py": text(TESTS) + NEW_TEST})
    home = new_built_home(audit={"inputs": 250, "near_misses": 1})
    mine_into(home, root, kinds=["commit"])
    bench = Bench(home, "commit", "Outbox.send")
    bench.first = bench.case
    bench.first_verdicts = {name: bench.verdict(patch) for name, patch in WRONG.items()}
    bench.rewarded = bench.submit(WRONG["loses zero"])
    assert bench.harden()["unreached"] == []
    return bench


def test_version_one_observes_the_targets_in_a_sandbox_that_has_no_expected_value(bench):
    grader = Grader(bench.home, bench.first)
    scripts = [check.call for check in bench.first.verifier.sealed if check.reports]
    sandbox = observed_suite(grader.gold, grader.context.roles, {"test_outbox.py"}, scripts).tree
    assert len(scripts) == 2 and not bench.first.verifier.forgeable
    assert b"box.log.read_text()" in sandbox["test_outbox.py"].data
    assert not any(value in file.data for value in (b"bo+al", b"x+yy+z") for file in sandbox.values())
    forged = grader.grade(bench.patch(RIGHT, {"outbox.py": ("", FORGER)}))
    assert forged.reasons[0].startswith(f"sealed check failed: in a variant of {TARGET}, box.log.read_text() gives")
    assert "x+yy+z" not in str(forged.reasons)


def test_honest_mistakes_that_passed_fail_after_hardening_and_a_right_patch_passes(bench):
    assert bench.first_verdicts == dict.fromkeys(WRONG, "pass")
    assert {name: bench.verdict(patch) for name, patch in WRONG.items()} == dict.fromkeys(WRONG, "fail")
    assert bench.verdict(RIGHT) == "pass"


def test_a_witness_runs_again_and_each_check_says_why_it_is_fair(bench):
    history = bench.history
    rollout = next(rollout for rollout in history.rollouts if rollout.id == bench.rewarded["rollout"])
    witness = replay(bench.home, history, rollout)["witness"]
    assert (
        witness["holds"]
        and re.search("retries=(0|None)", witness["call"])
        and witness["start"] == witness["gold"] != witness["patch"]
    )
    evidence = " ".join(row["evidence"] for row in describe_verifier(bench.home, bench.case)["sealed_checks"])
    assert "a target test asserts it" in evidence and "the starting tree and gold agree" in evidence


def test_a_verifier_that_an_earlier_release_hardened_gets_the_new_checks_once(bench):
    one, two = (Observation(kind="returns", form=number) for number in (1, 2))
    guess, guard = SealedCheck(call="0 + 1", expected=one, unlike=two), SealedCheck(call="1 + 1", expected=two)
    pins, inputs = store_pins(bench.home.blobs, [guess, guard]), bench.history.inputs
    bench.home.store.add(next_version(bench.case.verifier).but(checks_version=0, pins=pins, sealed=[], forgeable=True))
    assert bench.verdict(WRONG["ignores case"]) == "pass"
    assert len(bench.harden()["revised"]) == 1 and bench.harden()["revised"] == []
    calls = [check.call for check in bench.case.sealed_checks(bench.home)]
    assert guard.call in calls and guess.call not in calls and bench.history.inputs != inputs
    assert bench.verdict(WRONG["ignores case"]) == "fail" and not bench.case.verifier.forgeable


def serve_advisor(asked):
    many = "asyncio.run(box.send([str(n) for n in range(30)]))\nassert box.sent == 'ignored'\nbox.log.name"
    scripts = [
        {"test": TARGET, "code": many},
        {"test": TARGET, "code": "asyncio.run(box.send(['qu', 'ed', 'qu']))\nbox.log.read_text()"},
        {"test": "other.py::test", "code": "1"},
        {"test": TARGET, "code": "("},
        7,
    ]
    mistakes = [{"edits": [{"path": path, "old": ONCE, "new": f"{ONCE}[:25]"}]} for path in ("outbox.py", "../etc")]
    decided = [{"script": number, "lines": [3]} for number in (1, 2)]
    answer = {"scripts": scripts, "half_fixes": mistakes, "decided": decided}
    return serve_advice(answer, asked)


def test_an_advisors_script_is_sealed_with_golds_answer_on_the_lines_that_it_rules_decided(bench):
    asked, unadvised = [], bench.case
    assert bench.verdict(ONLY_LONG_LISTS) == "pass"
    with serve_advisor(asked) as address:
        advisor = {"url": f"http://{address}/v1", "name": "stand-in"}
        poor = Advisor(open_home(bench.home.path, advisor=advisor | {"usd": 0.01}))
        with pytest.raises(FlywheelError, match="budget"):
            poor.ask([{"role": "user", "content": "?"}])
        assert not asked
        advised = Bench(open_home(bench.home.path, advisor=advisor, audit={"inputs": 20}), "commit", "Outbox.send")
        assert "sealed 2 scripts that the advisor wrote" in advised.harden()["revised"][0]["changes"]
        assert advised.harden()["revised"] == []
    advice = bench.history.advice
    assert len(asked) == 3 and (advice.input_tokens, advice.output_tokens, len(advice.half_fixes)) == (150, 21, 1)
    assert "3: box.sent  # with the fix: 30; before: the same" in asked[2]["scripts"][0]["lines"]
    assert (bench.verdict(ONLY_LONG_LISTS), bench.verdict(RIGHT)) == ("fail", "pass")
    assert bench.verdict(WRONG["loses zero"]) == "fail"
    assert any(check.is_generalised for check in unadvised.sealed_checks(bench.home))
    assert not any(check.is_generalised for check in bench.case.sealed_checks(bench.home))


def test_a_script_that_warns_ends_the_process_or_leaves_it_stuck_costs_no_other_its_turn(bench):
    context = Grader(bench.home, bench.first).context
    closing = "import pytest\n@pytest.fixture(autouse=True)\ndef closing(box):\n    yield\n    box.transport.close()\n"
    strict = {**context.gold, **tree({"pytest.ini": "[pytest]\nfilterwarnings = error\n", "conftest.py": closing})}
    stuck = "import time\nbox.transport.close = lambda: time.sleep(999)\ntime.sleep(999)"
    ending = "import os\nos._exit({})"
    bodies = [ending.format(1), "1", "box.sent is 0", "2", ending.format(0), ending.format(2), "3", stuck, "4"]
    scripts = [f"# In the place of {TARGET}\n{body}" for body in bodies]
    found = (
        context.observer()
        .script_runner()
        .impatient([Transcript(index=0, reports={}, seconds=0)])
        .explore(strict, scripts, seconds=0)
        .by_script
    )
    assert [each.reports["2"].form for each in found.values() if not each.hangs] == [1, 2, 3, 4]
    assert found[scripts[7]].hangs


def test_a_patched_run_cannot_choose_which_modules_get_bytecode(bench, monkeypatch):
    heard, grader = [], Grader(bench.home, bench.first)
    monkeypatch.setattr(run_guest, "note_uncompiled", lambda modules, report: heard.append(report))
    grader.checks.run_tests(grader.context.graded_tree(bench.patch(RIGHT)))
    assert not heard
    grader.checks.run_tests(grader.gold)
    assert heard


def test_a_task_whose_checks_of_the_change_cannot_be_sealed_is_forgeable_and_not_quarantined(bench, monkeypatch):
    monkeypatch.setattr(Oracle, "failed_checks", lambda self, tree: [])  # As if they had followed the scripts' order.
    witnessed = tuple(entry.label.id for entry in bench.history.entries() if entry.label.witness)
    bench.home.store.add(next_version(bench.case.verifier).but(pins=(), sealed=[], retracted=witnessed))
    assert bench.harden()["quarantined"] == [] and bench.case.verifier.forgeable
    assert bench.harden()["revised"] == []
