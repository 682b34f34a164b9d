"""What the grading benchmark compares us with: pytest, started afresh on a patched tree."""

import re
import time
from collections.abc import Sequence

from swe_flywheel.environments.builds.builder import installed_folder, with_products
from swe_flywheel.environments.builds.guest_files import ENV, guest_variables, sandbox_for
from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.files.pytest_config import safe_pytest_options
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.roles.pytest_discovery import runnable_tests
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.sandbox.protocol import WORK, Command, Result
from swe_flywheel.verifiers.grading.cases import Case

_SECONDS = 600


def cold_pytest(home: Home, case: Case, tree: Tree, files: Sequence[str] | None = None) -> Result:
    """Its times are the command's own, without the sandbox. Dependencies have bytecode, and the tree has none."""
    environment, slow = case.environment, case.verifier.baseline.too_slow
    sandbox = sandbox_for(home, environment.recipe)
    options = [
        "-q",
        "--tb=no",
        "-o",
        "addopts=",
        *safe_pytest_options(tree, environment.installed),
        *(f"--deselect={test}" for test in slow),
    ]
    options.append("--continue-on-collection-errors")  # Or a file that even gold cannot load would end the run.
    argv = [f"{ENV}/bin/python", "-m", "pytest", *options, *(files or runnable_tests(tree))]
    placed = {f"{WORK}/{path}": file for path, file in with_products(home, environment, tree).items()}
    shown, variables = {ENV: installed_folder(home, environment)}, guest_variables(sandbox, environment.recipe)
    return sandbox.run(Command(argv, home.limits(_SECONDS, _SECONDS), placed, variables | {"CI": "true"}, shown))


def passes_a_test(output: bytes) -> bool:
    return bool(re.search(rb"\d passed", output))


def task_files(case: Case) -> list[str]:
    return sorted({test.partition("::")[0] for test in case.verifier.fail_to_pass})


def in_docker(home: Home, case: Case) -> Home | None:
    """The same home on the Docker back end, with the environment built, if an engine answers and gold's tests run."""
    settings = home.settings.sandbox.model_copy(update={"backend": "docker"})
    contained = Home(home.path, home.settings.model_copy(update={"sandbox": settings}))
    try:
        output = cold_pytest(contained, case, gold_tree(home, case.task)).output
    except FlywheelError as error:
        output = str(error).encode()
    if not passes_a_test(output):  # A run that dies at once would look fast.
        say(f"No Docker baseline: {output[-300:].decode(errors='replace')}")
        return None
    return contained


def container_seconds(contained: Home, case: Case, tree: Tree) -> float:
    """The whole suite, with the container's start and removal."""
    began = time.perf_counter()
    cold_pytest(contained, case, tree)
    return time.perf_counter() - began
