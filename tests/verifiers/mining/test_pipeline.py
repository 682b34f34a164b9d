"""How candidates are scheduled, shown and stored. Admission and builds are stand-ins here, so nothing is run."""

import threading
from types import SimpleNamespace

import pytest

from swe_flywheel.environments.candidates.build_trials import BuildTrials
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.records import Rejected, Rejection, Size, Task
from swe_flywheel.environments.sets.membership import tasks_in
from swe_flywheel.environments.sources.diagnostics import find_source, source_log
from swe_flywheel.infra.parallel.metering import run_metered
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command, Result
from swe_flywheel.verifiers.mining import pipeline, selection, stage
from swe_flywheel.verifiers.mining.outcomes import OutcomeStore
from tests.helpers import mine_into, open_home, until
from tests.repositories import commit


def fixes(root, *names):
    """A repository with a commit for each name, which writes that function. The first name is the newest."""
    commit(root, "Begin", {"test_begin.py": "def test_begin():\n    pass\n"})
    for name in reversed(names):
        commit(root, name, {f"{name}.py": f"def {name}():\n    return '{name}'\n", f"test_{name}.py": "\n"})
    return root


@pytest.fixture
def admitting(monkeypatch):
    """Maps a commit's message, with its repository, to what happens before it is admitted."""
    steps = {}

    def admit(home, order):
        candidate, source = order.candidate, order.source
        if rejected := steps.get(f"{source.repository}/{candidate.change.strip()}", lambda: None)():
            return rejected
        fields = {"environment": "", "gold_patch": candidate.delta, "size": Size(files=1, added=1, removed=0)}
        split = "train" if source.split == "by function" else source.split
        task = Task(**dict(candidate), **fields, id=candidate.snapshot[:16], split=split, leaky=False)
        return SimpleNamespace(task=task, verifier=source)  # Any record will do.

    def load_cases(store, tasks):
        return [SimpleNamespace(task=task, verifier=SimpleNamespace(fail_to_pass=[task.id])) for task in tasks]

    monkeypatch.setattr(pipeline, "admit", admit)
    monkeypatch.setattr(pipeline, "AdmissionOrder", SimpleNamespace)
    monkeypatch.setattr(pipeline, "reject_before_building", lambda *_: None)
    monkeypatch.setattr(OutcomeStore, "_revised_verifier", lambda _, case: case.verifier)
    monkeypatch.setattr(BuildTrials, "orders", lambda *_: [SimpleNamespace(recipe=None)])
    monkeypatch.setattr(BuildTrials, "_provide", lambda *_: None)
    monkeypatch.setattr(selection, "load_cases", load_cases)
    monkeypatch.setattr(stage, "load_cases", lambda *_: [])
    return steps


def waits_for(condition):
    return lambda: until(condition, 60) and None


def names(home, task_ids):
    return [home.store.get(Task, task).change.strip() for task in task_ids]


def mine_commits(home, *sources, limit=8):
    return mine_into(home, *sources, kinds=["commit"], limit=limit)


def test_others_are_decided_and_stored_while_a_slow_candidate_runs(tmp_path, admitting):
    home = open_home(tmp_path / "home", workers=2)
    admitting["shop/slow"] = waits_for(lambda: (home.store.count(Task), home.store.count(Rejection)) == (2, 1))
    admitting["shop/bad"] = lambda: Rejected(RejectionReason.NO_TEST_FAILS)
    mined = mine_commits(home, fixes(tmp_path / "shop", "slow", "bad", "third", "fourth"), limit=2)
    assert names(home, mined.tasks) == ["slow", "third"]


def test_each_candidate_is_shown_and_a_rejection_says_what_to_try(tmp_path, admitting, capsys):
    admitting["shop/bad"] = lambda: Rejected(RejectionReason.FIX_TOO_LARGE)
    mine_commits(open_home(tmp_path / "home", workers=1), fixes(tmp_path / "shop", "bad", "good"), limit=2)
    printed = capsys.readouterr().err
    assert "Admitted commit " in printed and "the fix is too large\n  What to try: raise mining." in printed
    assert "Tasks of shop: 1/2, 1 rejected" in printed


def test_sources_run_at_once_and_the_earlier_keeps_the_code_that_they_share(tmp_path, admitting, monkeypatch):
    monkeypatch.setattr(stage, "source_split", lambda name, alone: {"first": "train", "second": "test"}[name])
    sources = fixes(tmp_path / "first", "shared"), fixes(tmp_path / "second", "shared", "own")
    in_turn, at_once = open_home(tmp_path / "one", workers=1), open_home(tmp_path / "two", workers=2)
    expected = mine_commits(in_turn, *sources)
    second_has_passed = threading.Event()
    admitting["second/own"] = second_has_passed.set
    admitting["first/shared"] = waits_for(second_has_passed.is_set)
    assert mine_commits(at_once, *sources) == expected
    assert [task.split for task in tasks_in(at_once.store, "default")] == ["train", "test"]
    assert expected.rejected == {RejectionReason.IN_ANOTHER_SPLIT: 1}


def test_an_interrupted_source_is_known_and_keeps_its_first_tasks(tmp_path, admitting):
    def interrupt():
        raise KeyboardInterrupt

    home = open_home(tmp_path / "home", workers=1)
    admitting["shop/second"] = interrupt
    with pytest.raises(KeyboardInterrupt):
        mine_commits(home, fixes(tmp_path / "shop", "first", "second"))
    assert source_log(home, find_source(home, "shop"))["state"] == "unfinished"
    assert [task.change.strip() for task in tasks_in(home.store, "default")] == ["first"]


def sandbox_runs(count):
    """Each takes two CPU seconds."""
    sandbox = SimpleNamespace(run=lambda command: Result(0, None, b"", {}, cpu_seconds=2, wall_seconds=1000))

    def run():
        for _ in range(count):
            run_metered(sandbox, Command(["tests"], TRIAL_LIMITS))

    return run


def test_a_candidate_ends_at_its_budget_and_each_has_its_cost(tmp_path, admitting):
    home = open_home(tmp_path / "home", mining={"candidate_seconds": 6})
    admitting.update({"shop/costly": sandbox_runs(100), "shop/cheap": sandbox_runs(2)})
    (task,) = mine_commits(home, fixes(tmp_path / "shop", "costly", "cheap")).tasks
    (rejection,) = source_log(home, find_source(home, "shop"))["rejections"]
    assert "mining.candidate_seconds" in rejection["reason"] and rejection["cpu_seconds"]["sandboxes"] == 6
    assert home.store.get(Task, task).cost.sandboxes == 4


def test_a_larger_budget_gives_a_new_try(tmp_path, admitting):
    source = fixes(tmp_path / "shop", "costly")
    admitting["shop/costly"] = sandbox_runs(5)
    homes = (open_home(tmp_path / "home", mining={"candidate_seconds": seconds}) for seconds in (6, 60))
    assert [len(mine_commits(home, source).tasks) for home in homes] == [0, 1]
