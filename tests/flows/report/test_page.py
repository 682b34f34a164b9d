"""The report, in a real browser."""

import subprocess
import sys

from swe_flywheel import Flywheel
from swe_flywheel.environments.sets.membership import member_record
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions
from swe_flywheel.verifiers.trajectories.parsing import Action
from tests.helpers import HOSTILE, PRICES
from tests.verifiers.bench import TESTED_INPUTS_ONLY, Bench

SHOWN = HOSTILE.replace("\x1b", r"\x1b")


def test_a_finding_leads_to_its_task_patch_trajectory_and_verifier_diff_all_as_text(home, page, tmp_path):
    bench, ours, requests = Bench(home), Flywheel(home.path, sandbox="native"), []
    patch = bench.patch(TESTED_INPUTS_ONLY, {PRICES: ("", f"# {HOSTILE}\n")})
    (graded,) = grade_predictions(home, [Prediction("", bench.task.id, HOSTILE, patch, (Action(1, HOSTILE),))], True)
    bench.harden()
    home.store.add(bench.case.verifier.but(id=f"{bench.task.id}@3", version=3, statement=HOSTILE))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{ours.report(tmp_path / 'report.html')['path']}")
    page.get_by_role("link", name="Findings").click()
    page.get_by_role("searchbox").fill("onerror")
    page.get_by_role("link", name=graded["rollout"]).click()
    page.get_by_role("heading", name="A false positive, mended").wait_for()
    shown = {section.locator("h2").inner_text(): section.inner_text() for section in page.locator("section").all()}
    assert all(SHOWN in shown[name] for name in ("Patch", "Trajectory", "Verifier diff"))
    assert "clamp(" in shown["Evidence"] and "+ from shop" in shown["Verifier diff"]
    page.get_by_role("link", name=bench.task.id).click()
    page.get_by_role("heading", name="Statement").wait_for()
    assert page.get_by_role("row", name="strength not measured").is_visible()
    assert (
        page.locator("pre").first.inner_text() == SHOWN and page.locator("main img, main b, main strong").count() == 0
    )
    assert not page.errors and [url for url in requests if not url.startswith("data:")] == [
        f"file://{tmp_path}/report.html"
    ]
    for arguments in (("tasks", "show", bench.task.id), ("rollouts", "show", graded["rollout"])):
        command = [sys.executable, "-m", "swe_flywheel", "--home", home.path, *arguments]
        assert SHOWN in (printed := subprocess.check_output(command, text=True)) and "\x1b" not in printed


def test_ten_thousand_tasks_are_shown_a_page_at_a_time(home, page, tmp_path):
    case = Bench(home).case
    tasks = [case.task.but(id=f"{number:016x}", focus=f"a.py::f{number}") for number in range(10_000)]
    verifiers = [case.verifier.but(id=f"{task.id}@1", task=task.id) for task in tasks]
    home.store.add(*tasks, *verifiers, *(member_record("many", task) for task in tasks))
    assert Flywheel(home.path).report(tmp_path / "many.html", set="many")["tasks"] == 10_000
    page.goto(f"file://{tmp_path}/many.html#tasks")
    page.get_by_role("button", name="Next").click()
    assert page.get_by_text("101 to 200 of 10000").is_visible() and page.locator("tbody tr").count() == 100
    page.get_by_role("searchbox").fill("f9999")
    assert page.locator("tbody a").all_inner_texts() == [tasks[-1].id]


def test_an_empty_home_has_a_report_too(page, tmp_path):
    page.goto(f"file://{Flywheel(tmp_path / 'home').report(tmp_path / 'new/report.html')['path']}")
    assert "None yet" in page.inner_text("main") and not page.errors
