"""The runners for Node projects: `node --test`, vitest, jest and mocha."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import SCRIPT_TEST, is_test
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.records import LanguageName, ResolvedRecipe
from swe_flywheel.environments.roles.path_kinds import DECLARES_JAVASCRIPT_TESTS, is_auxiliary
from swe_flywheel.environments.roles.pytest_discovery import runnable_tests
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.command import CommandRunner
from swe_flywheel.environments.runners.package_json import declared_packages, packages_to_install, scripts_for_tests
from swe_flywheel.environments.runners.protocol import Canaries, RunnerSetup, RunSpec
from swe_flywheel.environments.runners.python_project import is_python_project
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.settings.sections import Recipe

_RESULTS = "/tmp/results.out"
_REPORTER = ".flywheel-reporter.mjs"
# Node's own JUnit report leaves out the failure of a test that has subtests. This one writes jest's JSON.
_REPORTER_CODE = b"""
export default async function* (events) {
  const titles = [], assertionResults = []
  for await (const { type, data } of events) {
    if (type === 'test:start') titles[data.nesting] = data.name
    if (!['test:pass', 'test:fail'].includes(type) || data.details?.type === 'suite') continue
    const error = data.details?.error
    assertionResults.push({
      ancestorTitles: titles.slice(0, data.nesting),
      title: data.name,
      status: data.skip || data.todo ? 'pending' : type === 'test:pass' ? 'passed' : 'failed',
      failureMessages: error ? [String(error.cause?.message ?? error.message)] : [],
    })
  }
  yield JSON.stringify({ testResults: [{ name: '', assertionResults }] })
}
"""
_LOADER = re.compile(r"--(?:import|loader|require)[ =][\w@./-]+|--(?:experimental|expose)-(?!test)[\w-]+|-r [\w@./-]+")
_SCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_IMPORTS_NODE_TEST = re.compile(rb"""["']node:test["']""")
_CANARY = """
;{{ {bindings}
  for (const name of {names}) flywheelTest(name, () => {{
    for (const check of [{checks}]) {{ try {{ check(); return }} catch (error) {{}} }}
    throw new Error(name)
  }})
}}
"""
_ASSERTS = ("ok(0)", "throws(() => 0)", "equal(1, 2)", "strictEqual(1, 2)", "deepEqual(1, 2)", "deepStrictEqual(1, 2)")
_EXPECTS = ("(1).toBe(2)", "(1).toEqual(2)", "(1).toStrictEqual(2)", "(0).toBeTruthy()", "(() => 0).toThrow()")
_FAILING_ASSERTS = [f"flywheelAssert.{call}" for call in _ASSERTS]
_FAILING_EXPECTS = [f"flywheelExpect{call}" for call in _EXPECTS]


class CanarySyntax(NamedTuple):
    """How a canary is written for one runner."""

    imports: Mapping[str, str]
    """The module that each name is imported from."""
    bindings: str
    """A statement that defines `flywheelTest`, and `flywheelExpect` if the checks use it."""
    checks: Sequence[str]
    """Assertions that must all throw."""
    always_module: bool = False
    """Test files are ES modules even if they import nothing."""


class NodeRunner(CommandRunner):
    """A runner that is installed from npm. In its command, `{options}` stands for the project's loaders."""

    language: LanguageName = "javascript"
    canaries = Canaries.IN_TREE
    finds_its_own_files = True

    def __init__(self, name: str, command: str, canary: CanarySyntax) -> None:
        self.name = name
        self._command = command
        self._canary = canary

    def detect(self, tree: Tree, settings: Recipe) -> bool:
        """Take a tree whose `package.json` points to this runner, unless it is mainly a Python project."""
        if _runner_of_project(tree) != self.name:
            return False
        python_tests = runnable_tests(tree)
        if not python_tests:
            return True
        return not is_python_project(tree) and len(python_tests) < len(self.test_scripts(tree))

    def needs_virtual_environment(self, tree: Tree, settings: Recipe, projects: Sequence[str]) -> bool:
        """Install no Python packages."""
        return False

    def set_up(self, tree: Tree, settings: Recipe, test_code: Sequence[str]) -> RunnerSetup:
        """Take the packages of `package.json`, and the loaders that the project's own test script uses."""
        command = self.command_for(scripts_for_tests(tree))
        return RunnerSetup(node_packages=packages_to_install(tree), command=command, junit=_RESULTS)

    def command_for(self, project_scripts: str) -> str:
        """Write the test command, with the loaders that the project's test scripts use."""
        loaders = dict.fromkeys(_LOADER.findall(project_scripts))
        return self._command.replace("{options}", " ".join(loaders))

    def test_files(self, recipe: ResolvedRecipe, tree: Tree) -> list[str]:
        """List the test scripts, except those that the project ships as source."""
        return list(filter(Roles(recipe).is_test, self.test_scripts(tree)))

    def test_scripts(self, tree: Tree) -> list[str]:
        """List the JavaScript and TypeScript files that hold tests for this runner."""
        scripts = [
            path for path in sorted(tree) if _SCRIPT.fullmatch(path) and is_test(path) and not is_auxiliary(path)
        ]
        return [path for path in scripts if self.holds_tests(path, content(tree, path))]

    def holds_tests(self, path: str, source: bytes) -> bool:
        """Tell a script with tests from a helper, by its name or by what it declares."""
        return bool(SCRIPT_TEST.fullmatch(path.rpartition("/")[2]) or DECLARES_JAVASCRIPT_TESTS.search(source))

    def prepare_tree(self, tree: Tree, test_files: Sequence[str], spec: RunSpec) -> Tree:
        """Append the canaries to the file of the first target test."""
        for target in spec.targets if spec.canaries else ():
            path = TestId(target).path
            if path in test_files:
                return {**tree, path: self._with_canaries(tree[path], spec.canaries)}
        return tree

    def _with_canaries(self, file: File, names: Sequence[str]) -> File:
        """Append tests that pass only if one of the usual assertions no longer throws."""
        canary = self._canary
        is_module = canary.always_module or re.search(rb"^import\b", file.data, re.M)
        statement = "\nimport {} from '{}'" if is_module else "\n;const {} = require('{}')"
        text = "".join(statement.format(name, module) for name, module in canary.imports.items())
        checks = ", ".join(f"() => {check}" for check in canary.checks)
        text += _CANARY.format(bindings=canary.bindings, names=json.dumps(list(names)), checks=checks)
        # Type checkers that run with the tests would refuse these lines.
        return File(file.data + text.replace("\n", "\n// @ts-ignore\n").encode(), file.mode)


class _BuiltInRunner(NodeRunner):
    """`node --test`, which needs no package."""

    def holds_tests(self, path: str, source: bytes) -> bool:
        """Say whether the script imports `node:test`."""
        return bool(_IMPORTS_NODE_TEST.search(source))

    def prepare_tree(self, tree: Tree, test_files: Sequence[str], spec: RunSpec) -> Tree:
        """Add our reporter too."""
        return {**super().prepare_tree(tree, test_files, spec), _REPORTER: File(_REPORTER_CODE)}


class _JestRunner(NodeRunner):
    """jest, which takes Node's options from the environment."""

    def command_for(self, project_scripts: str) -> str:
        """Turn on ES modules if the project's test scripts do."""
        variables = "NODE_OPTIONS=--experimental-vm-modules " if "vm-modules" in project_scripts else ""
        return variables + super().command_for(project_scripts)


# The reports of these two do not say which file a test is in, so they run one file at a time.
_BUILT_IN = _BuiltInRunner(
    "node",
    f"node {{options}} --test --test-reporter=./{_REPORTER} --test-reporter-destination={_RESULTS} {{file}}",
    CanarySyntax(
        {"flywheelRunner": "node:test", "flywheelAssert": "node:assert"},
        "const flywheelTest = flywheelRunner;",
        _FAILING_ASSERTS,
    ),
)
_MOCHA = NodeRunner(
    "mocha",
    f"mocha {{options}} --exit --no-bail --reporter xunit --reporter-option output={_RESULTS} {{file}}",
    CanarySyntax(
        {"flywheelAssert": "node:assert"}, "const flywheelTest = globalThis.it || globalThis.test;", _FAILING_ASSERTS
    ),
)
_VITEST = NodeRunner(
    "vitest",
    f"vitest run --coverage.enabled=false --bail=0 --reporter=junit --outputFile={_RESULTS} {{files}}",
    CanarySyntax(
        {"* as flywheelRunner": "vitest"},
        "const flywheelTest = flywheelRunner.test, flywheelExpect = flywheelRunner.expect;",
        _FAILING_EXPECTS,
        always_module=True,
    ),
)
_JEST = _JestRunner(
    "jest",
    f"jest --ci --runInBand --coverage=false --bail=0 --forceExit --json --outputFile={_RESULTS} {{files}}",
    CanarySyntax({}, "const flywheelTest = test, flywheelExpect = expect;", _FAILING_EXPECTS),
)
NODE_RUNNERS = (_BUILT_IN, _VITEST, _JEST, _MOCHA)
"""Of several that a project has installed, the earlier is preferred."""


def _runner_of_project(tree: Tree) -> str | None:
    """Name the runner that a Node project uses.

    That is an installed one that its test scripts name, else Node's own if a test imports it, else any installed one.
    """
    if "package.json" not in tree:
        return None
    packages, scripts = declared_packages(tree), scripts_for_tests(tree)
    installed = [runner.name for runner in NODE_RUNNERS if runner is not _BUILT_IN and runner.name in packages]
    for name in installed:
        if re.search(rf"\b{name}\b", scripts):
            return name
    if _BUILT_IN.test_scripts(tree):
        return _BUILT_IN.name
    return installed[0] if installed else None
