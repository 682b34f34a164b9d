"""A verifier as an archive that `/flywheel/grade` runs in the task's image."""

import gzip
import json
import math
import sys
from typing import Any

from swe_flywheel.environments.builds.guest_files import ENV
from swe_flywheel.environments.execution.checkout import gold_tree, visible_tree
from swe_flywheel.environments.execution.run_calls import calls_request, seconds_for
from swe_flywheel.environments.execution.run_tests import CANARIES
from swe_flywheel.environments.files.trees import Tree, changes_between, make_archive, under
from swe_flywheel.environments.runners.arguments import command_request, suite_request
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case, load_pins
from swe_flywheel.verifiers.grading.check_runner import Checks, calls_by_process

GRADE = "/flywheel/grade"
SUBMISSION = "/logs/artifacts/work.tar"
COLLECT = (
    f"mkdir -p /logs/artifacts && tar -cf {SUBMISSION}"
    " --exclude=./.git --exclude=node_modules --exclude=__pycache__ --exclude=.venv -C /work ."
)
"""The files themselves, so that it does not matter what the agent did to git."""
_SLOWER_MACHINE = 3


def hidden_tree(home: Home, case: Case) -> Tree:
    """Gold, with the test files that hardening or a person relaxed or added."""
    gold = gold_tree(home, case.task)
    return Checks(case, case.ground(home), gold).with_own_tests(gold)


def required_tests(home: Home, case: Case) -> list[str]:
    return [
        *(test for test in case.verifier.fail_to_pass if test not in case.verifier.dropped),
        *case.pass_to_pass(home),
    ]


def wall_seconds(case: Case) -> int:
    """For all of a grade, with room for the sealed checks and for moving the workspace."""
    return math.ceil(2 * _SLOWER_MACHINE * (case.verifier.baseline.wall_seconds + 60))


def checks_archive(home: Home, case: Case) -> bytes:
    start, gold, roles = visible_tree(home, case.task), hidden_tree(home, case), case.roles(home)
    canaries = [stable_id(case.verifier.id, number)[:8] for number in range(CANARIES)]
    canaries = canaries if case.environment.recipe.runner != "command" else []
    tested, suite = _suite_step(case, gold, canaries)
    ours = {*case.verifier.files, *changes_between(gold, tested)}
    changes = {path: file for path, file in changes_between(start, tested).items() if roles.owns(path) or path in ours}
    ownership = roles.ownership._asdict()
    spec = {
        "tests": required_tests(home, case),
        "suite": suite,
        "canaries": canaries,
        "runner_changes": case.verifier.baseline.runner_changes,
        "waivers": case.verifier.waivers,
        "removed": [path for path, file in changes.items() if file is None],
        "gold_adds": sorted(gold.keys() - start.keys()),
        "known": sorted(path for path in gold if path.endswith(".py")),
        "roots": case.environment.recipe.roots,
        "taken": sorted({*sys.stdlib_module_names, *case.environment.installed}),
        "ownership": {name: sorted(value) if name != "python" else value for name, value in ownership.items()},
        **_sealed(home, case),
    }
    files = under("files", {path: file for path, file in changes.items() if file})
    return gzip.compress(make_archive(files | {"checks.json": File(json.dumps(spec).encode())}), mtime=0)


def _suite_step(case: Case, gold: Tree, canaries: list[str]) -> tuple[Tree, dict[str, Any]]:
    environment, targets = case.environment, case.verifier.fail_to_pass
    if environment.recipe.runner != "pytest":
        tested, request = command_request(environment, gold, targets, None, canaries)
        return tested, _step(case, "command", request, "results.json")
    request = suite_request(environment, gold, None) | {"targets": targets[:50]}
    return gold, _step(case, "suite", request | {"without": case.verifier.baseline.too_slow}, "report.json")


def _sealed(home: Home, case: Case) -> dict[str, Any]:
    alone, pins = case.verifier.sealed, [load_pins(home.blobs, name) for name in case.verifier.pins]
    request = calls_request(*calls_by_process(alone, *pins))
    return {
        "sealed": [[one.model_dump(mode="json") for one in group] for group in (*([one] for one in alone), *pins)],
        "calls": _step(case, "calls", request, "observations.json", seconds_for(request["calls"])),
    }


def _step(case: Case, program: str, request: dict[str, Any], output: str, more: float = 0) -> dict[str, Any]:
    recipe, baseline = case.environment.recipe, case.verifier.baseline
    return {
        "program": program,
        "request": request | recipe.model_dump(include={"services", "setup"}),
        "output": output,
        "python": [f"{ENV}/bin/python"] if recipe.virtual_environment else ["python3", "-S"],
        "cpu_seconds": math.ceil(_SLOWER_MACHINE * (baseline.cpu_seconds + more)),
        "wall_seconds": _SLOWER_MACHINE * (baseline.wall_seconds + 2 * more),
    }
