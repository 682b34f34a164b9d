"""Judging a stored environment by today's rules: what it should not hold, and what to build in its place."""

from collections.abc import Sequence

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.files.trees import load_tree
from swe_flywheel.environments.records import BuildOrder, Environment, MiningAttempt
from swe_flywheel.environments.requirements.declared import names_in
from swe_flywheel.environments.requirements.known_packages import WELL_KNOWN, package_of
from swe_flywheel.environments.requirements.missing_modules import requirements_for_modules
from swe_flywheel.environments.requirements.package_names import barred_names
from swe_flywheel.infra.clients.package_index import index_urls
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.infra.storage.store import Store


def requirements_named_for(store: Store, source: str) -> list[str]:
    """Return the requirements that the user's recipe named when the source was last mined."""
    attempts = store.find(MiningAttempt, source=source)
    return list(attempts[-1].settings.get("recipe", {}).get("requirements", [])) if attempts else []


def foreign_packages(home: Home, environment: Environment, named: Sequence[str]) -> list[str]:
    """List the installed packages that may be a stranger's, since no build would ask our indexes for them today.

    `named` are the user's own requirements, which are always installed.
    """
    recipe = environment.recipe
    if not recipe.virtual_environment:
        return []
    tree, urls = load_tree(home.blobs, environment.snapshot), index_urls(home.settings.build)
    allowed = names_in(requirements_for_modules(environment.repairs, tree, recipe, urls).values())
    # An earlier release took a module's own name for its package's, even where another package provides it today.
    guessed = names_in([*environment.repairs, *map(package_of, environment.repairs)]) - allowed
    suspects = (guessed | barred_names(tree, recipe.projects, urls)) & names_in(environment.lock)
    return sorted(suspects - WELL_KNOWN - names_in(named))


def renewed_order(home: Home, environment: Environment, snapshot: str, named: Sequence[str]) -> BuildOrder:
    """Order an environment again, for the gold tree `snapshot`, with what is detected today and nothing foreign.

    All that the user's recipe set stays. If nothing else differs, the order finds the same environment.
    """
    recipe = environment.recipe
    gold = load_tree(home.blobs, snapshot)
    detected = detect_recipe(gold, Recipe(test_files=recipe.test_files), index_urls(home.settings.build))
    recipe = recipe.but(shipped=detected.shipped, test_code=detected.test_code)
    wanted = list(named)
    if detected.runner == recipe.runner:
        recipe = recipe.but(pytest_options=detected.pytest_options, pytest_paths=detected.pytest_paths)
        recipe = recipe.but(build_inputs=detected.build_inputs)
        wanted += detected.requirements

    foreign = set(foreign_packages(home, environment, ()))
    present = names_in([*environment.lock, *recipe.requirements]) - foreign
    kept = [line for line in recipe.requirements if foreign.isdisjoint(names_in([line]))]
    added = [line for line in wanted if names_in([line]) - present]
    repairs = tuple(module for module in environment.repairs if foreign.isdisjoint(names_in([package_of(module)])))
    recipe = recipe.but(requirements=sorted({*kept, *added}))
    return environment.without_locks().but(recipe=recipe, snapshot=snapshot, repairs=repairs)
