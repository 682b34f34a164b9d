"""Finding out which packages the tests lack, and which of those it is safe to install."""

import re
import sys
from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from swe_flywheel.environments.files.trees import Tree, content, subtree
from swe_flywheel.environments.records import Environment, ResolvedRecipe
from swe_flywheel.environments.requirements.known_packages import PACKAGES, distribution_of, package_of
from swe_flywheel.environments.requirements.package_names import barred_names, declared_names
from swe_flywheel.infra.clients.package_index import has_package, index_urls
from swe_flywheel.infra.settings.schema import BuildSettings

_MISSING = re.compile(r"No module named '?([A-Za-z]\w*)", re.A)
# Whatever the index has under these names is not what the tests mean.
_NOT_PACKAGES = {"StringIO", "cStringIO", "cPickle", "urllib2", "urlparse", "ConfigParser", "Queue", "imp", "distutils"}
# Gigabytes, and seldom needed by more than a few tests. A recipe's `requirements` can still name them.
_TOO_LARGE = {"torch", "tensorflow", "jax", "cupy", "pyspark", "ray", "transformers"}
_MOST_REPAIRS = 24


def requirements_for(
    modules: Collection[str], tree: Tree, recipe: ResolvedRecipe, urls: Collection[str]
) -> dict[str, str]:
    """What to install from the indexes for each module: a well-known package, or one that the project declares.

    Other modules are left out, since anyone may have published a package of their name.
    """
    if not modules:
        return {}
    declared = {name for folder in {"", *recipe.projects} for name in declared_names(subtree(tree, folder))}
    barred, found = barred_names(tree, recipe.projects, urls), dict[str, str]()
    for module in modules:
        name = canonicalize_name(package_of(module))
        spellings = [name] if module in PACKAGES else [name, f"py{name}", f"python-{name}", f"{name}-python"]
        wanted = [distribution_of(module)] if module in PACKAGES else [word for word in spellings if word in declared]
        if wanted and barred.isdisjoint(spellings):
            found[module] = wanted[0]
    return found


def advice_for(error: str) -> str:
    """For an error about a missing module, a sentence with the recipe line that installs it. Otherwise empty."""
    if not (found := _MISSING.search(error)):
        return ""
    if (module := found[1]) in _NOT_PACKAGES or module in sys.stdlib_module_names:
        return f'{module} comes with some versions of Python; choose one with recipe.python = "3.N" in [[sources]].'
    line = f'recipe.requirements = ["{distribution_of(module)}"]'
    private = "If it is private, first add its index to build.extra_index_urls."
    return f"To install {module}, name its package in the source's entry of [[sources]], as in {line}. {private}"


def missing_modules(
    tree: Tree, errors: Iterable[tuple[str, str]], environment: Environment, settings: BuildSettings
) -> tuple[str, ...]:
    """From each path and its error: those that may be installed, that an index has, and that were not tried before.

    An import stops at the first that is missing, so the path's other imports count too.
    """
    names = set()
    for path, error in errors:
        if found := _MISSING.search(error):
            imports = re.findall(rb"^(?:from|import) +([A-Za-z]\w*)", content(tree, path), re.M)
            names |= {found[1], *(name.decode() for name in imports)}
    if not (names and environment.recipe.virtual_environment) or len(environment.repairs) >= _MOST_REPAIRS:
        return ()
    own = {part.removesuffix(".py") for path in tree if path.endswith(".py") for part in path.split("/")}
    names -= {*own, *sys.stdlib_module_names, *environment.installed, *environment.repairs, *_NOT_PACKAGES, *_TOO_LARGE}
    urls = index_urls(settings)
    wanted = requirements_for(sorted(names), tree, environment.recipe, urls).items()
    return tuple(name for name, line in wanted if any(has_package(url, Requirement(line).name) for url in urls))
