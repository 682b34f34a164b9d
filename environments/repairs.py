"""Finding out which undeclared packages the tests lack."""

import re
import sys
from collections.abc import Iterable

from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.trees import Tree, content
from swe_flywheel.infra.index import has_package, index_urls
from swe_flywheel.infra.settings import BuildSettings

_MISSING = re.compile(r"No module named '?([A-Za-z]\w*)", re.A)
_DISTRIBUTIONS = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "factory": "factory-boy",
    "git": "gitpython",
    "jose": "python-jose",
    "jwt": "pyjwt",
    "MySQLdb": "mysqlclient",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "pkg_resources": "setuptools<81",
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
    "ruamel": "ruamel.yaml",
    "serial": "pyserial",
    "sklearn": "scikit-learn",
    "vcr": "vcrpy",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
# Whatever the index has under these names is not what the tests mean.
_NOT_PACKAGES = {"StringIO", "cStringIO", "cPickle", "urllib2", "urlparse", "ConfigParser", "Queue", "imp", "distutils"}
# Gigabytes, and seldom needed by more than a few tests. A recipe's `requirements` can still name them.
_TOO_LARGE = {"torch", "tensorflow", "jax", "cupy", "pyspark", "ray", "transformers"}
_MOST_REPAIRS = 24


def distribution_of(module: str) -> str:
    return _DISTRIBUTIONS.get(module, module.replace("_", "-"))


def package_of(module: str) -> str:
    """Its distribution's bare name."""
    return re.split(r"[<\[]", distribution_of(module))[0]


def advice_for(error: str) -> str:
    """For an error about a missing module, a sentence with the recipe line that installs it. Otherwise empty."""
    if not (found := _MISSING.search(error)):
        return ""
    if (module := found[1]) in _NOT_PACKAGES or module in sys.stdlib_module_names:
        return f'{module} comes with some versions of Python; choose one with recipe.python = "3.N" in [[sources]].'
    line = f'recipe.requirements = ["{distribution_of(module)}"]'
    return f"To install {module}, name its package in the source's entry of [[sources]], as in {line}."


def missing_modules(
    tree: Tree, errors: Iterable[tuple[str, str]], environment: Environment, settings: BuildSettings
) -> tuple[str, ...]:
    """From each path and its error: those that an index has, and that were not tried before.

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
    return tuple(name for name in sorted(names) if any(has_package(url, package_of(name)) for url in urls))
