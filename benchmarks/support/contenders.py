"""The baselines of the grading benchmark: plain pytest, started afresh on a patched tree."""

import re
from collections.abc import Sequence

from swe_flywheel.environments.builds.builder import installed_folder, with_products
from swe_flywheel.environments.builds.guest_files import ENV, guest_variables, sandbox_for
from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.files.pytest_config import safe_pytest_options
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.roles.pytest_discovery import runnable_tests
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import WORK, Command, Result
from swe_flywheel.verifiers.grading.cases import Case

_LIMIT_SECONDS = 600


def cold_pytest(home: Home, case: Case, tree: Tree, files: Sequence[str] | None = None) -> Result:
    """Run pytest in a new sandbox, on these test files or on all of them.

    The result's times are pytest's own, without the sandbox's start. Dependencies have bytecode, and the tree has none.
    """
    environment = case.environment
    sandbox = sandbox_for(home, environment.recipe)
    options = [
        "-q",
        "--tb=no",
        "-o",
        "addopts=",
        *safe_pytest_options(tree, environment.installed),
        *(f"--deselect={test}" for test in case.verifier.baseline.too_slow),
        "--continue-on-collection-errors",  # Or a file that even gold cannot load would end the run.
    ]
    argv = [f"{ENV}/bin/python", "-m", "pytest", *options, *(files or runnable_tests(tree))]
    work_files = {f"{WORK}/{path}": file for path, file in with_products(home, environment, tree).items()}
    variables = guest_variables(sandbox, environment.recipe) | {"CI": "true"}
    mounts = {ENV: installed_folder(home, environment)}
    return sandbox.run(Command(argv, home.limits(_LIMIT_SECONDS, _LIMIT_SECONDS), work_files, variables, mounts))


def passes_a_test(output: bytes) -> bool:
    """Say whether pytest's output reports at least one passed test."""
    return bool(re.search(rb"\d passed", output))


def target_files(case: Case) -> list[str]:
    """List the files that hold the task's target tests."""
    return sorted({TestId(test).path for test in case.verifier.fail_to_pass})


def open_in_docker(home: Home, case: Case) -> Home | None:
    """Open the same home on the Docker back end, and build the task's environment there.

    Return None if no engine answers, or if gold passes no test in it: a run that dies at once would look fast.
    """
    sandbox_settings = home.settings.sandbox.model_copy(update={"backend": "docker"})
    docker_home = Home(home.path, home.settings.model_copy(update={"sandbox": sandbox_settings}))
    try:
        output = cold_pytest(docker_home, case, gold_tree(home, case.task)).output
    except FlywheelError as error:
        output = str(error).encode()
    if not passes_a_test(output):
        say(f"No Docker baseline: {output[-300:].decode(errors='replace')}")
        return None
    return docker_home
