"""Choosing a runner, and adding one."""

import pytest

from swe_flywheel.environments.builds.builder import declaration_key
from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.execution.run_tests import (
    find_tests_failing_when_stalled,
    record_suite,
    run_rounds,
    run_suite,
)
from swe_flywheel.environments.guest_output import read_output
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.runners import registry
from swe_flywheel.environments.runners.command import CommandRunner
from swe_flywheel.environments.runners.protocol import Canaries, Invocation, RunnerSetup
from swe_flywheel.environments.runners.results import Outcome, Report
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.infra.storage.records import Value
from tests.helpers import mine_into, only_case, open_home, verdicts
from tests.repositories import commit, tree


class ResultFiles(Value):
    files: list[tuple[str, str]]


class ToyRunner:
    """Each `.toy` file is one shell script, which passes if it exits with 0."""

    name = "toy"
    language = "unknown"
    features = frozenset()
    canaries = Canaries.NONE
    honest_status = None
    requirements = ()
    variables = {"FACTOR": "2"}  # noqa: RUF012

    def detect(self, tree, settings):
        return any(path.endswith(".toy") for path in tree)

    def needs_virtual_environment(self, tree, settings, projects):
        return False

    def set_up(self, tree, settings, test_code):
        return RunnerSetup()

    def has_tests(self, recipe, tree):
        return bool(self.test_files(recipe, tree))

    def test_files(self, recipe, tree):
        return sorted(path for path in tree if path.endswith(".toy"))

    def invocation(self, environment, tree, spec):
        paths = self.test_files(environment.recipe, tree)
        commands = [(path, f"sh {path} > /tmp/result; echo $? >> /tmp/result") for path in paths]
        return Invocation(tree, "command", {"commands": commands, "junit": "/tmp/result"}, "results.json")

    def read_report(self, result, canaries):
        tests = {}
        for path, text in read_output(result, "results.json", ResultFiles).files:
            *output, status = text.splitlines()
            tests[f"{path}::script"] = Outcome(status="passed" if status == "0" else "failed", message="".join(output))
        return Report(tests=tests, canaries={}, uncollected={}, runner_changes=[])


def toy_test(number):
    return f'. ./lib.sh\necho "twice {number} is $(twice {number})"\n[ $(twice {number}) = $((FACTOR * {number})) ]\n'


@pytest.fixture(scope="module")
def toy_home(tmp_path_factory):
    folder, fix = tmp_path_factory.mktemp("toy"), "twice() { echo $(($1 * 2)); }\n"
    commit(folder / "source", "Begin", {"lib.sh": fix.replace("*", "+"), "tests/two.toy": toy_test(2)})
    commit(folder / "source", "Double every number", {"lib.sh": fix, "tests/five.toy": toy_test(5)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "RUNNERS", (ToyRunner(), *registry.RUNNERS))
        home = open_home(folder / "home")
        mine_into(home, folder / "source")
        yield home


@pytest.mark.slow
def test_a_runner_that_is_only_registered_gives_tasks_and_verdicts(toy_home):
    case = only_case(toy_home)
    assert case.environment.recipe.runner == "toy" and case.verifier.fail_to_pass == ["tests/five.toy::script"]
    assert verdicts(toy_home, case) == ("pass", "fail")


@pytest.mark.slow
def test_a_run_is_read_by_its_runner(toy_home):
    case = only_case(toy_home)
    unfixed = {**gold_tree(toy_home, case.task), **starting_tree(toy_home, case.task)}
    run = run_suite(toy_home, case.environment, unfixed, toy_home.limits(20, 60))
    assert run.passed() == {"tests/two.toy::script"} and run.errors() == [("tests/five.toy", "twice 5 is 7")]


@pytest.mark.slow
def test_a_feature_that_the_runner_lacks_gives_nothing(toy_home):
    case = only_case(toy_home)
    arguments = toy_home, case.environment, {}, toy_home.limits(20, 60), case.verifier.fail_to_pass
    assert (record_suite(*arguments), run_rounds(*arguments, 3), find_tests_failing_when_stalled(*arguments)) == (
        None,
        [],
        set(),
    )


class DottedIdsRunner(CommandRunner):
    """Runs Python tests and reports them as Django does: by module and class, with no file."""

    name = "dotted"
    language = "python"

    def detect(self, tree, settings):
        return "manage.py" in tree

    def set_up(self, tree, settings, test_code):
        return RunnerSetup(command="python -m pytest --junitxml=/tmp/results.xml", junit="/tmp/results.xml")


@pytest.mark.slow
def test_a_python_runner_that_records_no_calls_quotes_the_new_test(tmp_path, monkeypatch, capsys):
    tests = "from twice import twice\n\n\ndef test_two():\n    assert twice(2) == 4\n"
    added = "\n\ndef test_five():\n    assert twice(5) == 10\n"
    source = "def twice(x):\n    return x + 2\n"
    commit(tmp_path / "source", "Begin", {"manage.py": "", "twice.py": source, "tests/test_twice.py": tests})
    commit(tmp_path / "source", "Double", {"twice.py": source.replace("+", "*"), "tests/test_twice.py": tests + added})
    monkeypatch.setattr(registry, "RUNNERS", (DottedIdsRunner(), *registry.RUNNERS))
    home = open_home(tmp_path / "home")
    mine_into(home, tmp_path / "source")
    assert "twice(5) == 10" in only_case(home).verifier.statement
    assert verdicts(home, only_case(home)) == ("pass", "fail")
    assert "was traced" not in capsys.readouterr().err


JEST = {"package.json": '{"devDependencies": {"jest": "29"}}', "a.test.js": ""}


@pytest.mark.parametrize(
    ("files", "settings", "runner"),
    [
        ({"README": ""}, {}, "pytest"),
        (JEST, {}, "jest"),
        (JEST | {"setup.py": "", "test_a.py": "def test_a(): assert 1"}, {}, "pytest"),
        (JEST | {"b.test.js": "require('node:test')"}, {}, "node"),
        (JEST, {"test": "make check", "junit": "*.xml"}, "command"),
    ],
)
def test_the_first_runner_that_detects_a_tree_is_chosen(files, settings, runner):
    assert detect_recipe(tree(files), Recipe(**settings)).runner == runner


def stored_recipe(**fields):
    return ResolvedRecipe(projects=[], requirements=[], roots=[], build_inputs="", **fields)


@pytest.mark.parametrize("name", ["pytest", "node", "vitest", "jest", "mocha", "command"])
def test_a_recipe_that_was_stored_without_a_language_gets_its_runners(name):
    recipe = stored_recipe(runner=name)
    assert recipe.language == registry.runner_for(recipe).language


def test_the_language_is_no_part_of_a_recipes_hash():
    assert declaration_key(stored_recipe(language="unknown")) == declaration_key(stored_recipe())


def test_an_unknown_runner_is_named():
    with pytest.raises(FlywheelError, match="no test runner named 'cargo'"):
        registry.runner_for(stored_recipe(runner="cargo"))
