"""Packing a verifier into the archive that `/flywheel/grade` runs in the task's image.

The archive holds `checks.json` and the verifier's files. `environments/guest/standalone` reads it.
"""

import gzip
import json
import math
from collections.abc import Mapping

from swe_flywheel.environments.builds.guest_files import ENV
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.execution.run_calls import calls_request, extra_seconds_for
from swe_flywheel.environments.execution.run_tests import CANARIES
from swe_flywheel.environments.files.trees import Changes, Tree, in_folder, make_archive
from swe_flywheel.environments.guest.rules.paths import Ownership
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.environments.guest.runtime.programs import Program
from swe_flywheel.environments.guest.standalone.messages import ChecksSpec, OwnershipSpec, ProgramRun, SealedCheckSpec
from swe_flywheel.environments.runners.protocol import Canaries, Feature, RunSpec
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case, load_pins
from swe_flywheel.verifiers.grading.check_runner import calls_by_process
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import SealedCheck
from swe_flywheel.verifiers.screening.patch_filter import taken_modules

GRADE_COMMAND = "/flywheel/grade"
"""The exported verifier's path in an image."""
SUBMISSION_ARCHIVE = "/logs/artifacts/work.tar"
COLLECT_COMMAND = (
    f"mkdir -p /logs/artifacts && tar -cf {SUBMISSION_ARCHIVE}"
    " --exclude=./.git --exclude=node_modules --exclude=__pycache__ --exclude=.venv -C /work ."
)
"""Packs the agent's workspace. It takes the files themselves, so it does not matter what the agent did to git."""
_SLOWDOWN = 3
"""How many times slower than ours the machine that runs an image may be."""


def gold_with_verifier_files(home: Home, case: Case) -> Tree:
    """Return gold's tree, with the test files that hardening or a person relaxed or added."""
    context = TaskContext.load(home, case)
    return context.with_own_tests(context.gold)


def start_with_verifier_files(home: Home, case: Case) -> Tree:
    """Return the starting tree's source under the verifier's files, which include the hidden tests."""
    start = visible_tree(home, case.task)
    return with_changes(start, _verifier_changes(home, case, start, gold_with_verifier_files(home, case)))


def required_tests(home: Home, case: Case) -> tuple[list[str], list[str]]:
    """Return the tests that must pass: the targets, and all the others."""
    targets = [test for test in case.verifier.fail_to_pass if test not in case.verifier.dropped]
    return targets, case.pass_to_pass(home)


def grading_timeout(case: Case) -> int:
    """Return the seconds to allow for a whole grade, with room for the sealed checks and for moving the workspace."""
    return math.ceil(2 * _SLOWDOWN * (case.verifier.baseline.wall_seconds + 60))


def checks_archive(home: Home, case: Case) -> bytes:
    """Return the verifier as a compressed tar archive. The same verifier always gives the same bytes."""
    environment, verifier = case.environment, case.verifier
    start = visible_tree(home, case.task)
    gold = gold_with_verifier_files(home, case)

    runner = runner_for(environment.recipe)
    if Feature.EXPORT not in runner.features:
        raise FlywheelError(f"task {case.task.id} cannot be exported: no image can read the results of {runner.name}")
    canaries = []
    if runner.canaries is not Canaries.NONE:
        canaries = [stable_id(verifier.id, number)[:8] for number in range(CANARIES)]
    # The image draws new names for canaries that travel in the request.
    fixed_canaries = canaries if runner.canaries is Canaries.IN_TREE else []
    run_spec = RunSpec(targets=verifier.fail_to_pass, without=verifier.baseline.too_slow, canaries=fixed_canaries)
    suite = runner.invocation(environment, gold, run_spec)
    changes = {**_verifier_changes(home, case, start, gold), **changes_between(gold, suite.tree)}

    pins = [load_pins(home.blobs, name) for name in verifier.pins]
    sealed_groups = [*([check] for check in verifier.sealed), *pins]
    calls = calls_request(*calls_by_process(verifier.sealed, *pins))
    targets, others = required_tests(home, case)
    spec: ChecksSpec = {
        "tests": [*targets, *others],
        "suite": _program_run(case, suite.program, suite.request, suite.output),
        "canaries": canaries,
        "runner_changes": verifier.baseline.runner_changes,
        "waivers": verifier.waivers,
        "removed": [path for path, file in changes.items() if file is None],
        "gold_adds": sorted(gold.keys() - start.keys()),
        "known": sorted(path for path in gold if path.endswith(".py")),
        "roots": environment.recipe.roots,
        "taken": sorted(taken_modules(environment)),
        "ownership": _ownership_spec(case.roles(home).ownership),
        "sealed": [list(map(_sealed_check_spec, group)) for group in sealed_groups],
        "calls": _program_run(case, "calls", calls, "observations.json", extra_seconds_for(calls["calls"])),
    }
    members = in_folder("files", {path: file for path, file in changes.items() if file})
    members["checks.json"] = File(json.dumps(spec).encode())
    return gzip.compress(make_archive(members), mtime=0)


def _verifier_changes(home: Home, case: Case, start: Tree, gold: Tree) -> Changes:
    """Return the changes from `start` to `gold` that are in the verifier's files."""
    owns = case.roles(home).owns
    return {
        path: file for path, file in changes_between(start, gold).items() if owns(path) or path in case.verifier.files
    }


def _ownership_spec(ownership: Ownership) -> OwnershipSpec:
    return {
        "python": ownership.python,
        "patterns": sorted(ownership.patterns),
        "scripts": sorted(ownership.scripts),
        "shipped": sorted(ownership.shipped),
        "tested": sorted(ownership.tested),
        "withheld": sorted(ownership.withheld),
    }


def _sealed_check_spec(check: SealedCheck) -> SealedCheckSpec:
    fields = check.model_dump(mode="json")
    return {
        "call": check.call,
        "expected": fields["expected"],
        "unlike": fields["unlike"],
        "may_refuse": check.may_refuse,
        "lenient": check.lenient,
    }


def _program_run(
    case: Case, program: Program, request: Mapping[str, object], output: str, extra_seconds: float = 0
) -> ProgramRun:
    """Describe a run of a guest program. It may take `extra_seconds` of CPU time beyond the test suite's limit."""
    recipe, baseline = case.environment.recipe, case.verifier.baseline
    return {
        "program": program,
        "request": {**request, **recipe.model_dump(include={"services", "setup"})},
        "output": output,
        "python": [f"{ENV}/bin/python"] if recipe.virtual_environment else ["python3", "-S"],
        "cpu_seconds": math.ceil(_SLOWDOWN * (baseline.cpu_seconds + extra_seconds)),
        "wall_seconds": _SLOWDOWN * (baseline.wall_seconds + 2 * extra_seconds),
    }
