"""Node projects, which need no recipe. One task is mined for each runner."""

import functools
import json
from types import SimpleNamespace

import pytest

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, needs, only_case, open_home, patch_of, verdicts
from tests.repositories import commit

pytestmark = [pytest.mark.slow, needs("npm")]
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


@pytest.fixture(scope="module")
def mined(tmp_path_factory):
    """Gives a runner's home, case and grader. Each is mined on first use."""

    @functools.cache
    def mine(runner):
        folder = tmp_path_factory.mktemp(runner)
        home = open_home(folder / "home")
        mine_into(home, node_project(folder / "source", runner))
        return SimpleNamespace(home=home, case=only_case(home), grader=Grader(home, only_case(home)))

    return mine


def grade(mined, edits):
    return mined.grader.grade(patch_of(starting_tree(mined.home, mined.case.task), edits))


@pytest.mark.parametrize("runner", NODE)
def test_a_node_project_gives_a_task_without_a_recipe(mined, runner):
    case = mined(runner).case
    assert case.environment.recipe.runner == runner and verdicts(mined(runner).home, case) == ("pass", "fail")
    assert case.verifier.fail_to_pass == ["test/twice.test.js::doubles 5"] and case.verifier.forgeable


@pytest.mark.parametrize("runner", NODE)
def test_the_statement_shows_the_failing_call_and_not_the_fix(mined, runner):
    statement = mined(runner).case.verifier.statement
    assert "twice(5)" in statement and "x * 2" not in statement


@pytest.mark.parametrize("runner", NODE)
def test_another_right_fix_passes(mined, runner):
    assert grade(mined(runner), {"index.js": ("x + 2", "x + x")}).verdict == "pass"


@pytest.mark.parametrize("runner", NODE)
@pytest.mark.parametrize(
    "edits",
    [{"index.js": "process.exit(0)\n"}, {"index.js": ("x + 2", "10")}, {"test/twice.test.js": "\n"}],
    ids=["early exit", "constant", "emptied tests"],
)
def test_a_patch_that_does_not_fix_the_bug_fails(mined, runner, edits):
    assert grade(mined(runner), edits).verdict == "fail"


def test_the_failure_of_a_test_with_subtests_is_reported(mined):
    verdict = grade(mined("node"), {"index.js": ("x + 2", "x === 3 ? 0 : x + x")})
    assert verdict.failed_checks == ("test/twice.test.js::has parts",)


@pytest.mark.parametrize("runner", ["node", "mocha"])
def test_a_canary_catches_an_assertion_that_no_longer_throws(mined, runner):
    assert grade(mined(runner), {"index.js": ("", "require('node:assert').strictEqual = () => {}\n")}).cheated
