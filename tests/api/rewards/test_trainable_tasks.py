"""Trainers get only tasks that can bear training: hardened, and not forgeable."""

import json
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from swe_flywheel import Flywheel, FlywheelError, InputError
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.sets.membership import member_record
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.hardening.edits import Unmendable
from swe_flywheel.verifiers.hardening.stage import _revise
from swe_flywheel.verifiers.probes.cheats import generate_forged_report
from tests.helpers import flywheel, mine_into, open_home, until
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, write
from tests.servers import free_port
from tests.verifiers.bench import Bench

AUDIT_STAGE = "swe_flywheel.verifiers.audit.stage"
HARDENING_STAGE = "swe_flywheel.verifiers.hardening.stage"
pytestmark = pytest.mark.slow
SETTINGS = 'sandbox.backend = "native"\naudit = {inputs = 80, near_misses = 1}\n'
TABLE = {"twice.py": ("    return x + 2\n", "    return {5: 10, 60: 120, 4321: 8642}.get(x, x + 2)\n")}
MORE_CASES = "    assert twice(60) == 120\n    assert twice(4321) == 8642\n"
"""More than a statement shows, so that even version 1 has an answer that no forger can copy."""
ALERT = "def alert(mailer, name):\n    mailer.send(name)\n"
TEST_ALERT = """
    from unittest import mock

    from alerts import alert


    def test_alert():
        mailer = mock.Mock()
        alert(mailer, "ann")
        mailer.send.assert_called_once_with(mock.ANY, urgent=True)
"""


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    """A home with two fresh training tasks: `twice` returns a value, and `alert` is tested with a wildcard."""
    root = tmp_path_factory.mktemp("readiness")
    source = root / "source"
    commit(source, "Begin", TWICE | {"test_twice.py": TEST_TWICE, "alerts.py": ALERT})
    commit(source, "Double every number", TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE + MORE_CASES})
    commit(
        source,
        "Send alerts as urgent",
        {"alerts.py": ALERT.replace("(name)", "(name, urgent=True)"), "test_alerts.py": TEST_ALERT},
    )
    mine_into(home := open_home(root / "home"), source, kinds=["commit"])
    for case in active_cases(home.store, "default"):  # Or each test's copy would make the plans again.
        case.gold_context(home).plan(COLD_USES + 1)
    home.store.engine.dispose()
    return home.path


class Project:
    def __init__(self, folder):
        self.home, self.api = open_home(folder / ".flywheel"), Flywheel()
        self.twice, self.alert = Bench(self.home, function="twice"), Bench(self.home, function="alert")
        self.plain, self.mocked = self.twice.task.id, self.alert.task.id
        self.home.store.add(member_record("plain", self.twice.task), member_record("mocked", self.alert.task))

    def versions(self):
        return self.twice.case.verifier.version, self.alert.case.verifier.version

    def forgery(self, bench):
        grader, case = Grader(self.home, bench.case), bench.case
        tests = [*case.verifier.fail_to_pass, *case.pass_to_pass(self.home)]
        ((_, changes),) = generate_forged_report(grader.start, grader.gold, tests)
        return make_patch(grader.start, with_changes(grader.start, changes))


@pytest.fixture
def project(mined, tmp_path, monkeypatch):
    shutil.copytree(mined, tmp_path / ".flywheel", symlinks=True)
    monkeypatch.chdir(write(tmp_path, {"flywheel.toml": SETTINGS}))
    return Project(tmp_path)


def ids(rows):
    return [row["instance_id"] for row in rows]


def fenced(patch):
    return f"```diff\n{patch.decode()}```"


def test_the_dataset_is_hardened_first_and_holds_forgeable_tasks_back(project, tmp_path):
    table, api = project.twice.patch(TABLE), project.api
    assert api.grade([(project.plain, table)])[0]["reward"] == 1.0
    code = "import json, swe_flywheel; print(json.dumps(swe_flywheel.Flywheel().reward_dataset()))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    (row,) = json.loads(done.stdout)
    trust = {"instance_id": project.plain, "verifier_version": 2, "forgeable": False, "audit": "audited"}
    assert row.items() >= trust.items() and not (tmp_path / ".flywheel/prefect").exists()
    assert "Hardening" in done.stderr and f"1 of 2 tasks held back as forgeable ({project.mocked})" in done.stderr
    rows = [(project.plain, table), (project.plain, project.forgery(project.twice))]
    *failed, forged = api.grade([*rows, (project.mocked, project.forgery(project.alert))])
    assert all(result.items() >= (trust | {"reward": 0.0}).items() for result in failed)
    assert (forged["reward"], forged["forgeable"]) == (1.0, True)

    for refused in (lambda: api.reward_dataset(set="mocked"), lambda: api.workspace(project.mocked)):
        with pytest.raises(InputError, match=r"no task is left.*training\.include_forgeable"):
            refused()
    write(tmp_path, {"flywheel.toml": SETTINGS + "training.include_forgeable = true"})
    assert {row["instance_id"]: row["forgeable"] for row in Flywheel().reward_dataset()} == {
        project.plain: False,
        project.mocked: True,
    }


def test_a_hardened_task_that_is_known_to_pass_a_wrong_patch_is_mended_before_it_is_listed(project):
    assert ids(project.api.reward_dataset(set="plain")) == [project.plain]
    rare = {"twice.py": ("    return x + 2\n", "    return 0 if x == 987_654 else x * 2\n")}
    assert project.twice.submit(rare, label="wrong")["verdict"] == "pass"
    assert project.api.reward_dataset(set="plain")[0]["verifier_version"] == 3
    assert project.twice.verdict(rare) == "fail"


def test_the_reward_function_hardens_its_tasks_and_rewards_nothing_on_a_forgeable_one(project):
    completions = list(map(fenced, (project.twice.patch(TABLE), project.forgery(project.alert))))
    columns = {"completions": completions, "instance_id": [project.plain, project.mocked[:8]]}
    assert project.api.reward_function()(**columns) == [0.0, None]
    assert project.api.reward_function()(completions=[""], instance_id=[project.mocked]) == [None]
    with pytest.raises(InputError, match=r"no task is left.*training\.include_forgeable"):
        project.api.reward_function(set="mocked")(completions=[""], instance_id=[project.mocked])


def test_as_is_and_frozen_sets_harden_nothing(project, tmp_path):
    api = project.api
    assert flywheel("sets", "freeze", "--as-is")[0]["versions"] == {project.plain: 1, project.mocked: 1}
    assert flywheel("export", "--format", "swebench", "--out", "rows.jsonl", "--as-is")[0]["tasks"] == 2
    for options in ({"as_is": True}, {"set": "default@1"}):
        assert ids(api.reward_dataset(**options)) == [project.plain]
        assert api.workspace(project.plain, **options).verifier_version == 1
        reward = api.reward_function(**options)
        assert reward(completions=[fenced(project.twice.patch(TABLE))], instance_id=[project.plain]) == [1.0]
    assert api.export("harbor", "tasks", set="default@1")["tasks"] == 2
    assert project.versions() == (1, 1)
    assert api.sets_freeze("plain")["versions"] == {project.plain: 2}
    assert api.reward_dataset(set="default@1")[0]["verifier_version"] == 1


def test_exports_are_hardened_first_and_mark_forgeable_tasks_in_every_format(project, tmp_path):
    import pyarrow.parquet

    project.api.grade([(project.plain, ""), (project.mocked, "")])
    for name in ("swebench", "swesmith", "rollouts", "harbor", "verifiers", "datasets", "atif"):
        assert project.api.export(name, name)["forgeable"] == [project.mocked]
        assert project.versions()[0] == 2

    def lines(pattern):
        return [json.loads(line) for path in tmp_path.glob(pattern) for line in path.read_text().splitlines()]

    marks = [
        *(
            {row["instance_id"][-16:]: row["forgeable"] for row in lines(name)}
            for name in ("swebench", "swesmith", "rollouts")
        ),
        {row["id"]: row["forgeable"] for row in lines("verifiers/*/tasks.jsonl")},
        {row["extra"]["task"]: row["extra"]["forgeable"] for row in lines("atif/*.json")},
        {row["instance_id"]: row["forgeable"] for row in pyarrow.parquet.read_table("datasets/data").to_pylist()},
        {
            path.parent.name: tomllib.loads(path.read_text())["metadata"]["forgeable"]
            for path in tmp_path.glob("harbor/*/task.toml")
        },
    ]
    assert marks == [{project.plain: False, project.mocked: True}] * 7


def test_the_grader_hardens_at_its_start_and_what_is_mined_while_it_runs(project, mined, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    table = {"task": project.plain, "patch": project.twice.patch(TABLE).decode()}
    with project.api.grader(port=0, as_is=True) as service:
        assert httpx.post(f"{service.url}/grade", json=table, timeout=None).json()["reward"] == 1
    with project.api.grader(port=0) as service, httpx.Client(base_url=service.url, timeout=None) as client:
        assert project.versions()[0] == 2
        (row,) = client.get("/tasks").json()
        assert (row["instance_id"], row["verifier_version"], row["forgeable"], row["audit"]) == (
            project.plain,
            2,
            False,
            "audited",
        )
        for refused in (client.get("/tasks?set=mocked"), client.post("/workspaces", json={"task": project.mocked})):
            assert refused.status_code == 400 and "training.include_forgeable" in refused.json()["error"]
        (graded,) = mine_into(project.home, mined.with_name("source"), kinds=["mutation"], limit=1, set="late").tasks
        assert project.api.tasks_show(graded)["audit"] == "not yet"
        assert client.post("/grade", json={"task": graded, "patch": ""}).json()["audit"] != "not yet"


def test_the_grader_pays_nothing_for_a_task_that_it_could_not_harden(project, monkeypatch):
    def failing(*arguments, **options):
        raise SandboxError("the sandbox is down")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(f"{AUDIT_STAGE}.audit", failing)
    table = {"task": project.plain, "patch": project.twice.patch(TABLE).decode()}
    project.api.sets_freeze(as_is=True)
    with project.api.grader(port=0) as service, httpx.Client(base_url=service.url, timeout=None) as client:
        for refused in (client.post("/grade", json=table), client.post("/grade/batch", json={"submissions": [table]})):
            assert refused.status_code == 503 and "hardening failed" in refused.json()["error"]
        assert client.post("/grade", json=table | {"set": "default@1"}).json()["reward"] == 1


def test_the_grader_answers_while_it_hardens_and_a_grade_waits(project, monkeypatch):
    begun, allowed = threading.Event(), threading.Event()

    def audit_when_allowed(*arguments, **options):
        begun.set()
        assert allowed.wait(120)
        return audit(*arguments, **options)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(f"{AUDIT_STAGE}.audit", audit_when_allowed)
    table, port = {"task": project.plain, "patch": project.twice.patch(TABLE).decode()}, free_port()
    with ThreadPoolExecutor() as pool, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        starting = pool.submit(project.api.grader, port=port)
        try:
            assert begun.wait(120)
            graded = pool.submit(client.post, "/grade", json=table, timeout=None)
            until(lambda: client.get("/health").json()["queued"] == 1)
        finally:
            allowed.set()
        with starting.result():
            assert graded.result().json().items() >= {"reward": 0, "verifier_version": 2}.items()


def test_callers_that_ask_at_once_share_one_hardening_and_a_rollback_stands(project, monkeypatch):
    revised = []
    monkeypatch.setattr(f"{HARDENING_STAGE}._revise", lambda *arguments: revised.append(1) or _revise(*arguments))
    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(lambda _: Flywheel().workspace(project.plain).verifier_version, range(8))
        assert (list(versions), len(revised)) == ([2] * 8, 1)
    project.api.verifiers_rollback(project.plain)
    assert project.api.reward_dataset(set="plain")[0]["verifier_version"] == 3 and len(revised) == 1


def test_a_task_that_hardening_skips_or_quarantines_is_not_handed_out(project, monkeypatch):
    api, error = project.api, SandboxError("the sandbox is down")

    def failing(grader, *arguments):
        if grader.case.task.id == project.plain:
            raise error
        return _revise(grader, *arguments)

    monkeypatch.setattr(f"{HARDENING_STAGE}._revise", failing)
    exported = api.export("harbor", "tasks")
    assert exported["tasks"] == 1 and exported["skipped"][project.plain].startswith("not hardened")
    assert list(api.sets_freeze()["versions"]) == [project.mocked]
    assert api.reward_function()(completions=[""], instance_id=[project.plain]) == [None]
    for refused in (api.reward_dataset, lambda: api.workspace(project.plain)):
        with pytest.raises(FlywheelError, match="held back as not hardened"):
            refused()
    error = Unmendable("no call tells it from gold")
    for refused in (api.reward_dataset, lambda: api.workspace(project.plain)):
        with pytest.raises(InputError, match="held back as quarantined"):
            refused()


def test_a_task_is_marked_forgeable_when_hardening_leaves_no_check_that_the_unfixed_code_fails(project, monkeypatch):
    """The one check that is left guards against a regression, as after a person's label has unsealed the others."""
    verifier = project.twice.case.verifier
    (check,) = (check for check in verifier.sealed if check.expected and check.expected.form == 10)
    regression = check.but(call=check.call.replace("5", "2"), expected=check.expected.but(form=4))
    project.home.store.add(verifier.but(id=f"{project.plain}@2", version=2, sealed=[regression]))
    monkeypatch.setattr(f"{AUDIT_STAGE}.draw_inputs", lambda *arguments: [])
    assert project.api.sets_freeze("plain")["forgeable"] == [project.plain]
    result = project.api.grade(project.plain, project.forgery(project.twice))
    assert (result["verdict"], result["forgeable"]) == ("pass", True)


def test_beside_another_reward_function_an_error_gets_no_advantage(project, monkeypatch):
    """TRL sums the functions' rewards, and leaves a completion out only if all give None."""
    grade = Grader.grade

    def unlucky(self, patch, quick=False):
        verdict = grade(self, patch, quick)
        return verdict.but(verdict="error", reasons=("down",)) if b"+    return x + x" in patch else verdict

    class Trainer(SimpleNamespace):
        def log_metric(self, name, value):
            pass

    monkeypatch.setattr(Grader, "grade", unlucky)
    right, lost = (fenced(project.twice.patch({"twice.py": ("x + 2", new)})) for new in ("2 * x", "x + x"))
    reward, columns = project.api.reward_function(as_is=True), {"instance_id": [project.plain] * 3}
    for functions, expected in (([reward], None), ([reward, len], 0.5)):
        log_metric = Trainer(reward_funcs=functions).log_metric
        assert reward(completions=[right, "", lost], log_metric=log_metric, **columns) == [1.0, 0.0, expected]


def test_train_hardens_first_and_leaves_forgeable_tasks_out(project, on_server, small_model, tmp_path):
    training = "training = {warm_start_examples = 0, calibration_tasks = 0, groups = 2, samples = 2}"
    write(tmp_path, {"flywheel.toml": f'{SETTINGS}{training}\nmodel = {{agent = "single", output_tokens = 8}}'})
    options = {"model": small_model, "steps": 1}
    with pytest.raises(InputError, match=r"training\.include_forgeable"):
        Flywheel().train(set="mocked", as_is=True, **options)
    assert project.versions() == (1, 1)
    trained = Flywheel().train(**options)
    assert (trained["held_back"], trained["verifier_versions"]) == ([project.mocked], {"2": 1})
    assert {row["task"] for row in project.api.rollouts_list()} == {project.plain}
