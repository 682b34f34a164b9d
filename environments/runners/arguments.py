"""TRANSITIONAL: delete this module once flows/exchange asks the runner."""

from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.runners.protocol import RunSpec
from swe_flywheel.environments.runners.registry import runner_for


def suite_request(environment: Environment, tree: Tree, only: Sequence[str] | None) -> dict[str, Any]:
    return dict(runner_for(environment.recipe).invocation(environment, tree, RunSpec(only)).request)


def modules_of_tests(environment: Environment, tree: Tree) -> list[str]:
    return runner_for(environment.recipe).test_files(environment.recipe, tree)


def command_request(
    environment: Environment, tree: Tree, targets: Sequence[str], only: Sequence[str] | None, canaries: list[str]
) -> tuple[Tree, dict[str, Any]]:
    run = runner_for(environment.recipe).invocation(environment, tree, RunSpec(only, (), targets, canaries))
    return run.tree, dict(run.request)
