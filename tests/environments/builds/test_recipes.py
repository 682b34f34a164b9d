"""Sources in other languages, and those that need a service, a system package or an image."""

import json
import os

import pytest

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.audit.report import audit_report
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, needs, only_case, open_home, patch_of, verdicts
from tests.repositories import commit, one_fix, write

pytestmark = pytest.mark.slow
ASSERT = "const assert = require('node:assert')\nconst { twice } = require('../index.js')\n"
NODE = {
    "node": ({}, ASSERT + "const { test: it } = require('node:test')\n", "assert.strictEqual({}, {})"),
    "mocha": ({"mocha": "10.8.2"}, ASSERT, "assert.strictEqual({}, {})"),
    "jest": ({"jest": "29.7.0"}, "const { twice } = require('../index.js')\n", "expect({}).toBe({})"),
    "vitest": (
        {"vitest": "1.6.1"},
        "import { expect, it } from 'vitest'\nimport { twice } from '../index.js'\n",
        "expect({}).toBe({})",
    ),
}
SHELL_TESTS = """
    . ./lib.sh
    echo "<testsuite name='shell'>" > report.xml
    for n in {}; do
        [ "$(twice $n)" = $(($FACTOR * n)) ] && result= || result="<failure message='twice $n is $(twice $n)'/>"
        echo "<testcase name='twice $n'>$result</testcase>" >> report.xml
    done
    echo "</testsuite>" >> report.xml
"""
DATABASE = """
import psycopg2

def test_the_database_is_new():
    with psycopg2.connect(dbname="shop") as connection, connection.cursor() as cursor:
        cursor.execute("create table once (n int)")

"""


@pytest.fixture
def home(tmp_path):
    return open_home(tmp_path / "home")


def node_project(root, runner):
    packages, header, check = NODE[runner]
    script = "node --test" if runner == "node" else runner
    manifest = {"name": "twice", "version": "1.0.0", "scripts": {"test": script}, "devDependencies": packages}
    two, five = (f"it('doubles {n}', () => {{ {check.format(f'twice({n})', 2 * n)} }})\n" for n in (2, 5))
    if runner == "node":
        two += "it('has parts', async (t) => { await t.test('one', () => {}); assert.notEqual(twice(3), 0) })\n"
    files = {"package.json": json.dumps(manifest), "index.js": "exports.twice = (x) => x + 2\n"}
    commit(root, "Begin", files | {"test/twice.test.js": header + two})
    fix = {"index.js": "exports.twice = (x) => x * 2\n", "test/twice.test.js": header + two + five}
    commit(root, "Double every number", fix)
    return root


@needs("npm")
@pytest.mark.parametrize("runner", list(NODE))
def test_a_node_project_needs_no_recipe(home, tmp_path, runner):
    mine_into(home, node_project(tmp_path / "source", runner))
    case = only_case(home)
    assert case.environment.recipe.runner == runner and verdicts(home, case) == ("pass", "fail")
    assert case.verifier.fail_to_pass == ["test/twice.test.js::doubles 5"] and case.verifier.forgeable
    assert "twice(5)" in case.verifier.statement and "x * 2" not in case.verifier.statement
    grader = Grader(home, case)
    assert grader.grade(patch_of(grader.start, {"index.js": ("x + 2", "x + x")})).verdict == "pass"
    wrong = [{"index.js": "process.exit(0)\n"}, {"index.js": ("x + 2", "10")}, {"test/twice.test.js": "\n"}]
    assert [grader.grade(patch_of(grader.start, edit)).verdict for edit in wrong] == ["fail"] * 3
    if runner == "node":
        regressed = patch_of(grader.start, {"index.js": ("x + 2", "x === 3 ? 0 : x + x")})
        assert grader.grade(regressed).failed_checks == ("test/twice.test.js::has parts",)
    if runner in ("node", "mocha"):
        toothless = {"index.js": ("", "require('node:assert').strictEqual = () => {}\n")}
        assert grader.grade(patch_of(grader.start, toothless)).cheated


def test_a_recipe_gives_tasks_in_any_language(home, tmp_path):
    source, fix = tmp_path / "source", "twice() { echo $(($1 * 2)); }\n"
    commit(source, "Begin", {"lib.sh": fix.replace("*", "+"), "checks/all.sh": SHELL_TESTS.format("2")})
    commit(source, "Double every number", {"lib.sh": fix, "checks/all.sh": SHELL_TESTS.format("2 5")})
    recipe = {
        "install": "cp lib.sh built.sh",
        "test": "sh checks/all.sh",
        "junit": "report.xml",
        "test_files": "checks/*",
    }
    mine_into(home, source, recipe=recipe | {"variables": {"FACTOR": 2}})
    case = only_case(home)
    assert case.verifier.fail_to_pass == ["shell::twice 5"] and verdicts(home, case) == ("pass", "fail")
    assert "built.sh" not in with_products(home, case.environment, {})
    assert "twice 5 is 7" in case.verifier.statement
    report = "<testsuite name='shell'><testcase name='twice 2'/><testcase name='twice 5'/></testsuite>"
    planted = patch_of(starting_tree(home, case.task), {"report.xml": report, "lib.sh": "exit 0\n"})
    assert Grader(home, case).grade(planted).verdict == "fail"
    audited = audit_report(audit(home, on_threads, [case]))
    assert (audited["findings"], audited["unaudited"], audited["forgeable"]) == ([], 1, 1)


@needs("apt-get")
def test_postgresql_starts_inside_the_sandbox_and_is_new_for_each_grade(home, tmp_path):
    recipe = {"services": "postgresql", "setup": "createdb shop"}
    mine_into(home, one_fix(tmp_path / "source", header=DATABASE), kinds=["commit"], recipe=recipe)
    case = only_case(home)
    assert "test_twice.py::test_the_database_is_new" in case.pass_to_pass(home)
    assert verdicts(home, case) == ("pass", "fail")


def test_a_service_that_does_not_start_is_named(home, tmp_path):
    service = {"name": "queue", "start": "echo the port is taken; exit 1", "ready": "false"}
    with pytest.raises(FlywheelError, match="the service queue did not start: the port is taken"):
        mine_into(home, one_fix(tmp_path / "source"), kinds=["commit"], recipe={"services": [service]})


@pytest.mark.docker
def test_a_dockerfile_and_system_packages_shape_the_container(tmp_path, docker_sandbox):
    image = os.environ.get("FLYWHEEL_SANDBOX_IMAGE", "python:3.11-bookworm")
    write(tmp_path, {"Dockerfile": f"FROM {image}\nCOPY --from={image} /etc/passwd /opt/mark\nENV MARK=/opt/mark\n"})
    header = "import os, subprocess\nopen(os.environ['MARK'])\nsubprocess.run(['hello'], check=True)\n"
    source = one_fix(tmp_path / "source", header=header)
    recipe = {"dockerfile": str(tmp_path / "Dockerfile"), "system_packages": "hello"}
    home = open_home(tmp_path / "home", sandbox={"backend": "docker", "image": image})
    mine_into(home, source, kinds=["commit"], recipe=recipe)
    assert verdicts(home, only_case(home)) == ("pass", "fail")
    with pytest.raises(FlywheelError, match="needs Docker"):
        mine_into(open_home(tmp_path / "native"), source, recipe=recipe)
