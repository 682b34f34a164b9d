"""Node projects: which runner their tests use, what it needs installed, and how to run it."""

import json
import re
from typing import Any

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.records import Runner
from swe_flywheel.environments.roles.path_kinds import SCRIPT_TEST, is_aside, is_test
from swe_flywheel.infra.sandbox.protocol import File

RESULTS = "/tmp/results.out"
REPORTER = ".flywheel-reporter.mjs"
# Node's own JUnit report leaves out the failure of a test that has subtests. This one writes jest's JSON.
REPORTER_CODE = b"""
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
COMMANDS: dict[Runner, str] = {
    # One file at a time for these two, since their reports do not say which file a test is in.
    "node": f"node {{options}} --test --test-reporter=./{REPORTER} --test-reporter-destination={RESULTS} {{file}}",
    "mocha": f"mocha {{options}} --exit --no-bail --reporter xunit --reporter-option output={RESULTS} {{file}}",
    "vitest": f"vitest run --coverage.enabled=false --bail=0 --reporter=junit --outputFile={RESULTS} {{files}}",
    "jest": f"jest --ci --runInBand --coverage=false --bail=0 --forceExit --json --outputFile={RESULTS} {{files}}",
}
# Linters, release tools and browsers: most of an install, and no part of running the tests.
_UNWANTED = re.compile(
    r".*(eslint|prettier|commitlint|semantic-release|changesets|size-limit|playwright|puppeteer|karma|biome).*"
    r"|xo|tsd|(neo|semi|ts-)?standard(-version)?|snazzy|husky|lint-staged|pre-commit|@fastify/pre-commit|typedoc.*"
    r"|c8|nyc|istanbul|coveralls|codecov|@vitest/(coverage-.*|ui)|np|release-it|vitepress|jshint|knip|publint|oxlint"
)
_LOADER = re.compile(r"--(?:import|loader|require)[ =][\w@./-]+|--(?:experimental|expose)-(?!test)[\w-]+|-r [\w@./-]+")
_SCRIPT = re.compile(r".*\.[cm]?[jt]sx?")
_CANARY = """
;{{ {imports}
  for (const name of {names}) flywheelTest(name, () => {{
    for (const check of [{checks}]) {{ try {{ check(); return }} catch (error) {{}} }}
    throw new Error(name)
  }})
}}
"""
_ASSERTS = ("ok(0)", "throws(() => 0)", "equal(1, 2)", "strictEqual(1, 2)", "deepEqual(1, 2)", "deepStrictEqual(1, 2)")
_EXPECTS = ("(1).toBe(2)", "(1).toEqual(2)", "(1).toStrictEqual(2)", "(0).toBeTruthy()", "(() => 0).toThrow()")


def manifest(tree: Tree) -> dict[str, Any]:
    try:
        return dig(json.loads(content(tree, "package.json").decode("utf-8-sig", "replace")))
    except (ValueError, RecursionError):
        return {}


def node_runner(tree: Tree) -> Runner | None:
    if "package.json" not in tree:
        return None
    runners: tuple[Runner, ...] = ("vitest", "jest", "mocha")
    installed = [name for name in runners if name in node_packages(tree)]
    if scripted := [name for name in installed if re.search(rf"\b{name}\b", _test_scripts(tree))]:
        return scripted[0]
    return "node" if script_tests(tree, "node") else next(iter(installed), None)


def _test_scripts(tree: Tree) -> str:
    scripts = dig(manifest(tree), "scripts").items()
    return " ".join(str(script) for name, script in scripts if re.fullmatch(r"test([:-](unit|node|js))?|unit", name))


def node_packages(tree: Tree) -> dict[str, str]:
    needed, for_development = (dig(manifest(tree), key) for key in ("dependencies", "devDependencies"))
    wanted = {name: version for name, version in for_development.items() if not _UNWANTED.fullmatch(name)}
    return {name: str(version) for name, version in sorted((wanted | needed).items())}


def node_command(tree: Tree, runner: Runner) -> str:
    """With the loaders that the project's own test script uses."""
    scripts = _test_scripts(tree)
    modules = "NODE_OPTIONS=--experimental-vm-modules " if runner == "jest" and "vm-modules" in scripts else ""
    return modules + COMMANDS[runner].replace("{options}", " ".join(dict.fromkeys(_LOADER.findall(scripts))))


def script_tests(tree: Tree, runner: Runner) -> list[str]:
    """The files to give to the runner."""
    scripts = [path for path in sorted(tree) if _SCRIPT.fullmatch(path) and is_test(path) and not is_aside(path)]
    if runner == "node":
        return [path for path in scripts if re.search(rb"""["']node:test["']""", content(tree, path))]
    declares = re.compile(rb"^\s*(describe|it|test|suite)(\.\w+)*\(", re.M)
    return [p for p in scripts if SCRIPT_TEST.fullmatch(p.rpartition("/")[2]) or declares.search(content(tree, p))]


def with_canaries(file: File, runner: Runner, names: list[str]) -> File:
    """The test file, ending in tests that pass only if one of the usual assertions has lost its teeth."""
    is_module = runner == "vitest" or re.search(rb"^import\b", file.data, re.M)
    wanted = {
        "node": {"flywheelRunner": "node:test", "flywheelAssert": "node:assert"},
        "mocha": {"flywheelAssert": "node:assert"},
        "vitest": {"* as flywheelRunner": "vitest"},
    }.get(runner, {})
    form = "\nimport {} from '{}'" if is_module else "\n;const {} = require('{}')"
    found = {
        "node": "const flywheelTest = flywheelRunner;",
        "mocha": "const flywheelTest = globalThis.it || globalThis.test;",
        "vitest": "const flywheelTest = flywheelRunner.test, flywheelExpect = flywheelRunner.expect;",
        "jest": "const flywheelTest = test, flywheelExpect = expect;",
    }[runner]
    calls = [f"flywheelAssert.{one}" for one in _ASSERTS] if "flywheelAssert" in wanted else []
    checks = ", ".join(f"() => {call}" for call in calls or [f"flywheelExpect{one}" for one in _EXPECTS])
    text = "".join(form.format(*pair) for pair in wanted.items())
    text += _CANARY.format(imports=found, names=json.dumps(names), checks=checks)
    # Type checkers that run with the tests would refuse these lines.
    return File(file.data + text.replace("\n", "\n// @ts-ignore\n").encode(), file.mode)
