"""Reading a Node project's `package.json`: its test scripts, and the packages that its tests need."""

import json
import re
from typing import Any

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.path_kinds import is_source

# Linters, release tools and browsers: most of an install, and no part of running the tests.
_UNWANTED = re.compile(
    r".*(eslint|prettier|commitlint|semantic-release|changesets|size-limit|playwright|puppeteer|karma|biome).*"
    r"|xo|tsd|(neo|semi|ts-)?standard(-version)?|snazzy|husky|lint-staged|pre-commit|@fastify/pre-commit|typedoc.*"
    r"|c8|nyc|istanbul|coveralls|codecov|@vitest/(coverage-.*|ui)|np|release-it|vitepress|jshint|knip|publint|oxlint"
)
_TEST_SCRIPT = re.compile(r"test([:-](unit|node|js))?|unit")


def read_package_json(tree: Tree, path: str = "package.json") -> dict[str, Any]:
    """Parse a `package.json`. One that is missing or malformed is empty."""
    try:
        return dig(json.loads(content(tree, path).decode("utf-8-sig", "replace")))
    except (ValueError, RecursionError):
        return {}


def scripts_for_tests(tree: Tree) -> str:
    """Join the commands of the scripts that run the project's tests."""
    scripts = dig(read_package_json(tree), "scripts")
    return " ".join(str(script) for name, script in scripts.items() if _TEST_SCRIPT.fullmatch(name))


def declared_packages(tree: Tree) -> dict[str, str]:
    """Return the version of each dependency, and of each development dependency that tests may need."""
    document = read_package_json(tree)
    packages = {name: spec for name, spec in dig(document, "devDependencies").items() if not _UNWANTED.fullmatch(name)}
    packages |= dig(document, "dependencies")
    return {name: str(spec) for name, spec in sorted(packages.items())}


def packages_to_install(tree: Tree) -> dict[str, str]:
    """Return the declared packages, with the repository's own private ones linked from their folders.

    A package of the same name in the registry would be a stranger's.
    """
    packages = declared_packages(tree)
    for folder in sorted(path.rpartition("/")[0] for path in tree if path.endswith("/package.json")):
        inner = read_package_json(tree, f"{folder}/package.json")
        name = str(inner.get("name"))
        is_private = inner.get("private") is True and is_source(f"{folder}/_.py")
        is_from_registry = name in packages and not re.search("[:/]", packages[name])
        if is_private and is_from_registry:
            packages[name] = f"file:{folder}"
    return packages
