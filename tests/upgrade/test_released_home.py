"""A home and exports that the last release wrote open whole."""

import json
import shutil
import stat

import pytest

from swe_flywheel import Flywheel, InputError
from swe_flywheel.environments.sets.membership import member_record
from tests.helpers import mine_into, open_home
from tests.upgrade.conftest import ATTEMPTS, attempt

pytestmark = pytest.mark.slow
TASK_EXPORTS = ("swebench.jsonl", "swesmith.json", "harbor", "verifiers", "datasets")


@pytest.fixture
def copy(released, project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project", symlinks=True))
    return tmp_path / "project"


def as_far_as(new, old):
    """`new` without the fields that `old` lacks, at any depth, since a release may add some."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: as_far_as(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(as_far_as, new, old))
    return new


def files_in(out):
    return {str(path.relative_to(out.parent)) for path in (out, *out.rglob("*")) if path.is_file()}


def verdicts(flywheel, task, **options):
    return {name: flywheel.grade(task, attempt(name), **options)["verdict"] for name in ATTEMPTS}


def test_a_home_shows_and_grades_the_same_after_gc(released, project, copy):
    flywheel, task = Flywheel(), released["task"]
    (copy / ".flywheel").chmod(0o755)
    assert flywheel.gc()["folders"] == [] and not (copy / ".flywheel").stat().st_mode & stat.S_IRWXO
    for name, arguments, old in released["calls"]:
        new = json.loads(json.dumps(getattr(flywheel, name)(**arguments)).replace(str(copy), str(project)))
        assert as_far_as(new, old) == old, name
    assert {flywheel.grade(row["id"], gold=True)["verdict"] for row in flywheel.tasks_list()} == {"pass"}
    assert verdicts(flywheel, task) == {"lookup": "fail", "latin": "fail", "letters": "pass"}
    assert set(verdicts(flywheel, task, set="default@1").values()) == {"pass"}
    assert (copy / flywheel.checkpoints_list()[-1]["folder"] / "adapter_model.safetensors").read_text() == "weights"
    assert [row["instance_id"] for row in flywheel.reward_dataset()] == [row["id"] for row in flywheel.tasks_list()]


def test_mining_gives_the_same_ids(released, project, copy):
    def ids(flywheel):
        return [(row["id"], flywheel.tasks_show(row["id"])["environment"]) for row in flywheel.tasks_list()]

    mine_into(open_home(copy / "new"), project / "inflection", limit=2)
    assert ids(Flywheel("new")) == ids(Flywheel()) != []


def test_exports_import_with_their_ids_and_verifiers(released, copy):
    old, new, task = Flywheel(), Flywheel("new"), released["task"]
    for number, name in enumerate(TASK_EXPORTS):
        imported = new.import_(f"exports/{name}", set=f"set-{number}")
        assert sorted(imported["tasks"]) == sorted(row["id"] for row in old.tasks_list()), imported
    assert new.verifiers_show(task) == old.verifiers_show(task)
    assert verdicts(new, task) == {"lookup": "fail", "latin": "fail", "letters": "pass"}
    for name in ("rollouts.parquet", "atif"):
        assert len(new.import_(f"exports/{name}")["rollouts"]) == len(ATTEMPTS)


@pytest.mark.parametrize("name", [*TASK_EXPORTS, "rollouts.parquet", "atif"])
def test_exporting_over_its_export_keeps_the_users_files(released, copy, name):
    flywheel, out, fresh = Flywheel(), copy / "exports" / name, copy / "fresh" / name
    folders = [path for path in (out, *out.rglob("*")) if path.is_dir()]
    notes = [folder / "my_notes.md" for folder in folders or [out.parent]]
    for path in notes:
        path.write_text("mine")
    flywheel._home.store.add(member_record("one", flywheel._case(released["task"]).task))
    for path in (out, fresh):
        flywheel.export(name.partition(".")[0], path, set="one", as_is=True)
    assert {path.read_text() for path in notes} == {"mine"}
    assert files_in(out) - {str(path.relative_to(out.parent)) for path in notes} == files_in(fresh)


def test_a_file_that_was_edited_in_its_export_is_not_replaced(released, copy):
    (edited := copy / "exports/harbor" / released["task"] / "instruction.md").write_text("Reworded.")
    with pytest.raises(InputError, match=r"instruction\.md"):
        Flywheel().export("harbor", "exports/harbor", as_is=True)
    assert edited.read_text() == "Reworded."
    assert Flywheel().report("exports/report.html")["tasks"] == 2
