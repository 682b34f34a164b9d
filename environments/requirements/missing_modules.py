"""Finds out which packages the tests lack, and which of those it is safe to install."""

import re
import sys
from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from swe_flywheel.environments.files.trees import Tree, subtree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.records import Environment, ResolvedRecipe
from swe_flywheel.environments.requirements.known_packages import PACKAGES, distribution_of, package_of
from swe_flywheel.environments.requirements.package_names import barred_names, declared_names
from swe_flywheel.infra.clients.package_index import has_package, index_urls
from swe_flywheel.infra.settings.sections import BuildSettings

_MISSING_MODULE = re.compile(r"No module named '?([A-Za-z]\w*)", re.A)
_TOP_LEVEL_IMPORT = re.compile(rb"^(?:from|import) +([A-Za-z]\w*)", re.M)
# Modules of older Pythons. Whatever the index has under these names is not what the tests mean.
_OLD_STDLIB = {"StringIO", "cStringIO", "cPickle", "urllib2", "urlparse", "ConfigParser", "Queue", "imp", "distutils"}
# Gigabytes, and seldom needed by more than a few tests. A recipe's `requirements` can still name them.
_TOO_LARGE = {"torch", "tensorflow", "jax", "cupy", "pyspark", "ray", "transformers"}
_MAX_REPAIRS = 24


def requirements_for_modules(
    modules: Collection[str], tree: Tree, recipe: ResolvedRecipe, urls: Collection[str]
) -> dict[str, str]:
    """Return the requirement to install for each module that a well-known or a declared package provides.

    Other modules are left out, since anyone may have published a package of their name. `urls` are our indexes.
    """
    if not modules:
        return {}
    declared = {name for folder in {"", *recipe.projects} for name in declared_names(subtree(tree, folder))}
    barred = barred_names(tree, recipe.projects, urls)
    requirements = {}
    for module in modules:
        name = canonicalize_name(package_of(module))
        if module in PACKAGES:
            if name not in barred:
                requirements[module] = distribution_of(module)
            continue
        spellings = [name, f"py{name}", f"python-{name}", f"{name}-python"]
        declared_spellings = [spelling for spelling in spellings if spelling in declared]
        if declared_spellings and barred.isdisjoint(spellings):
            requirements[module] = declared_spellings[0]
    return requirements


def missing_module_advice(error: str) -> str:
    """Return advice on how a recipe can provide the module that an error says is missing. Empty for other errors."""
    match = _MISSING_MODULE.search(error)
    if not match:
        return ""
    module = match[1]
    if module in _OLD_STDLIB or module in sys.stdlib_module_names:
        return f'{module} comes with some versions of Python; choose one with recipe.python = "3.N" in [[sources]].'
    line = f'recipe.requirements = ["{distribution_of(module)}"]'
    private = "If it is private, first add its index to build.extra_index_urls."
    return f"To install {module}, name its package in the source's entry of [[sources]], as in {line}. {private}"


def installable_missing_modules(
    tree: Tree, errors: Iterable[tuple[str, str]], environment: Environment, settings: BuildSettings
) -> tuple[str, ...]:
    """Return the missing modules that are safe to install, that an index has, and that were not tried before.

    Each of `errors` is a file's path and its error. A file stops at the first import that is missing, so its other
    imports are considered too.
    """
    modules = set()
    for path, error in errors:
        if match := _MISSING_MODULE.search(error):
            modules.add(match[1])
            modules.update(name.decode() for name in _TOP_LEVEL_IMPORT.findall(content(tree, path)))
    if not modules or not environment.recipe.virtual_environment or len(environment.repairs) >= _MAX_REPAIRS:
        return ()
    modules -= {part.removesuffix(".py") for path in tree if path.endswith(".py") for part in path.split("/")}
    modules -= {*sys.stdlib_module_names, *environment.installed, *environment.repairs, *_OLD_STDLIB, *_TOO_LARGE}
    urls = index_urls(settings)
    return tuple(
        module
        for module, requirement in requirements_for_modules(sorted(modules), tree, environment.recipe, urls).items()
        if any(has_package(url, Requirement(requirement).name) for url in urls)
    )
