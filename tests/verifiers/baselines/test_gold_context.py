"""What follows when a fast run has disagreed with a cold one."""

from swe_flywheel.verifiers.audit.stage import AuditRequest, audit_task
from swe_flywheel.verifiers.records import Judgement, Rollout, Verdict
from swe_flywheel.verifiers.rollouts.grades_and_labels import as_grade, as_label, current_grades
from swe_flywheel.verifiers.rollouts.task_history import load_task_history
from tests.helpers import case_for, open_home


def test_every_worker_that_shares_the_blobs_runs_a_distrusted_environment_cold(home, tmp_path):
    case = case_for(home, "commit", "clamp")
    finder, other = (open_home(tmp_path / name, store={"blobs": f"file://{tmp_path}/shared"}) for name in "ab")
    finder.folder()
    case.gold_context(finder).distrust("they differed")
    assert case.gold_context(other).is_cold()
    assert not case.gold_context(home).is_cold()


def test_the_audit_grades_stored_rollouts_again_in_a_distrusted_environment(home):
    case = case_for(home, "commit", "clamp")
    empty = home.blobs.put(b"")
    paid, new = (
        Rollout(id=name, task=case.task.id, patch=empty, origin="prediction", author="model", statement_version=1)
        for name in ("paid", "new")
    )
    label = as_label(paid, Judgement(label="wrong", source="person", evidence="it changes nothing"))
    home.store.add(paid, new, label, as_grade(paid, case, Verdict(verdict="pass")))
    case.gold_context(home).distrust("they differed")
    home.store.add(*audit_task(home, AuditRequest(history=load_task_history(home.store, case))))
    assert current_grades(home.store, case)["paid"].verdict == "fail"
