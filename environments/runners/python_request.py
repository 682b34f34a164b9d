"""The part of a request that the guest programs for pytest and for unittest share."""

from collections.abc import Sequence
from typing import cast

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import EXAMPLES_FILE
from swe_flywheel.environments.guest.runtime.messages import RunRequest, SuiteOptions
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.import_paths import dotted_names
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import RunSpec
from swe_flywheel.infra.sandbox.protocol import WORK

REPORT = "report.json"
_MOST_TARGETS = 50
"""The guest only needs a few to model the canaries on."""


def requested_files(files: Sequence[str], spec: RunSpec) -> list[str]:
    """Keep those of the files that `spec.only` names, or that hold a test that it names."""
    if spec.only is None:
        return list(files)
    requested = {TestId(test).path for test in spec.only}
    return [path for path in files if path in requested]


def python_request(recipe: ResolvedRecipe, tree: Tree, spec: RunSpec, modules: list[str]) -> RunRequest:
    """Describe a run that loads `modules`."""
    sources = list(filter(Roles(recipe).is_source, tree))
    request: RunRequest = {
        "modules": modules,
        "only": spec.only,
        "examples": f"{WORK}/{EXAMPLES_FILE}",
        "sources": sources,
        "importable": dotted_names(sources, recipe.roots),
        "targets": spec.targets[:_MOST_TARGETS],
        "without": spec.without,
    }
    cast(SuiteOptions, request).update(spec.options)
    if spec.canaries:
        request["canaries"] = spec.canaries
    return request
