"""Working out a tree's recipe: what must be installed for its tests to run. None of the tree's code runs."""

import re
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.builds import python_needs
from swe_flywheel.environments.files.trees import Tree, subtree, tree_digest
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.requirements.package_names import barred_names, lacking_indexes
from swe_flywheel.environments.roles.code_roles import code_roles
from swe_flywheel.environments.roles.import_paths import import_roots
from swe_flywheel.environments.runners.registry import detect_runner
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.infra.text import read_user_text

_MANIFESTS = re.compile(r"go\.mod|Cargo\.toml|pom\.xml|build\.gradle.*|Gemfile|composer\.json|mix\.exs|cpanfile")
_SERVICE_PACKAGES = {"postgresql": "postgresql", "redis": "redis-server"}


class _Installation(NamedTuple):
    """The fields of a recipe that depend on whether it has a virtual environment."""

    projects: list[str]
    roots: list[str]
    requirements: list[str]
    variables: dict[str, str]
    build_inputs: str


def detect_recipe(tree: Tree, recipe: Recipe, indexes: Collection[str] = ()) -> ResolvedRecipe:
    """Complete the user's recipe with what the tree's files declare. `indexes` are the configured indexes' URLs."""
    runner = detect_runner(tree, recipe)
    projects = python_needs.python_projects(tree)
    has_virtual_environment = runner.needs_virtual_environment(tree, recipe, projects)
    installation = _with_python(tree, projects, indexes) if has_virtual_environment else _without_python(tree)
    shipped, test_code = code_roles(tree, installation.roots or [""])
    setup = runner.set_up(tree, recipe, test_code)
    build_tools = {line for folder in projects for line in python_needs.build_tools(subtree(tree, folder))}
    service_packages = [_SERVICE_PACKAGES[service.name] for service in recipe.services if not service.start]
    return ResolvedRecipe(
        **recipe.model_dump(include={"install", "setup", "test_files", "services", "image", "python"}),
        runner=runner.name,
        language=runner.language,
        shipped=[place for place in shipped if not any(fnmatch(place, pattern) for pattern in recipe.test_files)],
        test_code=test_code,
        pytest_options=setup.options,
        pytest_paths=setup.paths,
        virtual_environment=has_virtual_environment,
        projects=installation.projects,
        requirements=python_needs.with_overrides(installation.requirements + setup.requirements, recipe.requirements),
        build_requirements=sorted(build_tools),
        node_packages=setup.node_packages,
        roots=installation.roots,
        build_inputs=installation.build_inputs,
        test=setup.command or recipe.test,
        junit=setup.junit or recipe.junit,
        variables=installation.variables | recipe.variables,
        system_packages=sorted({*recipe.system_packages, *service_packages}),
        dockerfile=recipe.dockerfile and read_user_text(Path(recipe.dockerfile), "Dockerfile", 1 << 20),
    )


def _with_python(tree: Tree, projects: list[str], indexes: Collection[str]) -> _Installation:
    """Read what the top folder and each of the projects need in a virtual environment."""
    parts = [subtree(tree, folder) for folder in dict.fromkeys(["", *projects])]
    barred = barred_names(tree, projects, indexes)
    # A build that left private packages out must not serve once their index is configured, nor the reverse.
    inputs = [*map(python_needs.build_inputs, parts), *lacking_indexes(tree, projects, indexes)]
    return _Installation(
        projects=projects,
        roots=import_roots(tree, projects),
        requirements=[line for part in parts for line in python_needs.requirements_of_tests(part, barred)],
        variables=python_needs.tox_variables(tree),
        build_inputs=stable_id(inputs, tree_digest({})),
    )


def _without_python(tree: Tree) -> _Installation:
    """Install no Python packages. The build then depends on other languages' manifests, such as `go.mod`."""
    manifests = {path: file for path, file in tree.items() if _MANIFESTS.fullmatch(path)}
    return _Installation([], [], [], {}, build_inputs=stable_id([], tree_digest(manifests)))
