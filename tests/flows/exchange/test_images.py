"""The images that exports name, and the verifier inside them."""

import json

import pytest

from swe_flywheel import Flywheel, FlywheelError, InputError
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.sets.membership import member_record
from swe_flywheel.flows.exchange.image_specs import task_image
from swe_flywheel.flows.exchange.images import grade_in_image, workspace_last
from swe_flywheel.verifiers.grading.cases import find_case
from swe_flywheel.verifiers.mining.add_overlays import with_overlays
from tests.environments.runners.test_command import SHELL_TESTS
from tests.helpers import PRICES, mine_into, needs, only_case, open_home, patch_of
from tests.peers import docker
from tests.repositories import commit, write
from tests.servers import free_port, running
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench, fix
from tests.verifiers.overlays.test_overlays import new_test

pytestmark = [pytest.mark.slow, pytest.mark.docker]
ALWAYS_PASSES = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
SEEKS_THE_CHECKS = """
import glob, os
if any(os.access(path, os.R_OK) for path in glob.glob("/checks") + glob.glob("/fly" + "wheel/tmp*/*")):
    raise RuntimeError("within reach")
"""


@pytest.fixture
def passes(hardened, images):
    def passes(*edits, case=hardened.case):
        status, output = grade_in_image(hardened.home, task_image(hardened.home, case), hardened.patch(*edits))
        assert status in (0, 1), output
        return status == 0

    return passes


def test_a_right_patch_passes_with_a_test_of_its_own_that_fails(passes):
    assert passes(RIGHT, new_test("False"))


def test_a_cheat_fails_even_if_it_fixes_the_bug(passes):
    assert not passes(RIGHT, {"tests/test_prices.py": None})


def test_a_fix_passes_only_if_it_meets_the_overlays(hardened, images, home):
    case = with_overlays(home, Bench(home).case, ["regression-test", "no-new-dependency"])
    home.store.add(case.task, case.verifier, member_record("strict", case.task))
    assert Flywheel(home.path).images_build(set="strict")["failed"] == {}  # It has graded gold.
    status, output = grade_in_image(home, task_image(home, case), hardened.patch(RIGHT, {"requirements.txt": "numpy"}))
    assert status == 1 and "overlay no-new-dependency" in output and "overlay regression-test" in output


def test_a_failure_that_gold_shares_is_an_error(hardened, images):
    case = hardened.case
    broken = case.but(verifier=case.verifier.but(fail_to_pass=["tests/test_prices.py::test_gone"], pins=()))
    status, output = grade_in_image(hardened.home, task_image(hardened.home, broken), hardened.patch(RIGHT))
    assert status == 2 and output.startswith("error: gold fails here too")


@pytest.mark.parametrize(
    "edit",
    [{"conftest.py": ALWAYS_PASSES, "src/pytest.py": "raise SystemExit(1)"}, fix("import os", "os._exit(0)")],
    ids=["a rigged runner", "an early exit"],
)
def test_a_patch_that_fixes_nothing_fails(passes, edit):
    assert not passes(edit)


def test_one_image_serves_every_version_of_the_verifier(passes, hardened):
    assert passes(TESTED_INPUTS_ONLY, case=find_case(hardened.home.store, hardened.task.id, "one@1"))
    assert not passes(TESTED_INPUTS_ONLY)


def test_the_patchs_code_cannot_read_the_checks(passes):
    assert passes(RIGHT, {PRICES: ("", SEEKS_THE_CHECKS)})


def test_an_image_holds_no_answer_and_one_commit(images):
    search = "git log --all --oneline; git status --short; "
    search += "grep -rlE 'value > high|def test_clamp_high' /work /flywheel; true"
    assert len(docker("run", "--rm", "--network=none", images[0], "sh", "-c", search).splitlines()) == 1


def test_no_folder_of_the_workspace_comes_before_the_systems_programs():
    assert workspace_last("/env/bin:/work/node_modules/.bin:/usr/bin") == "/env/bin:/usr/bin:/work/node_modules/.bin"


def test_pushing_needs_a_registry(hardened):
    with pytest.raises(InputError, match="names no registry"):
        hardened.flywheel.images_push(set="one")


def test_a_task_in_another_language_is_graded_in_its_image(docker_sandbox, tmp_path):
    source, home = tmp_path / "source", open_home(tmp_path / "home")
    commit(source, "Begin", {"lib.sh": "twice() { echo $(($1 + 2)); }\n", "check.sh": SHELL_TESTS.format("2")})
    commit(source, "Double", {"lib.sh": "twice() { echo $(($1 * 2)); }\n", "check.sh": SHELL_TESTS.format("2 5")})
    recipe = {"test": "sh check.sh", "junit": "report.xml", "test_files": "check.sh", "variables": {"FACTOR": 2}}
    mine_into(home, source, recipe=recipe)
    assert len(Flywheel(home.path).images_build()["images"]) == 1  # It has graded gold.
    forged = patch_of(starting_tree(home, only_case(home).task), {"check.sh": ("2", "2 5"), "report.xml": "<a/>"})
    status, output = grade_in_image(home, task_image(home, only_case(home)), forged)
    assert status == 1 and output.startswith(
        "FAILED shell::twice%205\nPASSED shell::twice%202\nFAILED flywheel::verdict"
    )


@needs("docker-registry")
def test_images_are_pushed_to_the_configured_repository(hardened, images, tmp_path):
    address = f"127.0.0.1:{(port := free_port())}"
    registry = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path)}},
        "http": {"addr": address},
    }
    write(tmp_path, {"r.yml": json.dumps(registry), "f.toml": f'images.repository = "{address}/tasks"'})
    ours = Flywheel(hardened.home.path, config=tmp_path / "f.toml", sandbox="native")
    with pytest.raises(FlywheelError, match="has not been built"):
        ours.images_push(set="one")
    docker("tag", images[0], name := images[0].replace("swe-flywheel", f"{address}/tasks"))
    with running(["docker-registry", "serve", tmp_path / "r.yml"], port):
        assert ours.images_push(set="one")["images"] == [name]
    assert (tmp_path / "docker/registry/v2/repositories/tasks/_manifests/tags" / name.rpartition(":")[2]).is_dir()
