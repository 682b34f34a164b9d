"""What a tree needs installed for its tests to run, read without running any of it."""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from swe_flywheel.environments.layout import import_roots, is_source, is_test, top_module
from swe_flywheel.environments.records import Declaration
from swe_flywheel.environments.runner_options import dig, read_ini, read_toml
from swe_flywheel.environments.syntax import imported_modules, nodes
from swe_flywheel.environments.trees import Tree, content, tree_digest
from swe_flywheel.infra.hashing import stable_id

_REQUIREMENTS_FILE = re.compile(r"([^/]+/)?[^/]*requirements[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)")
_FOR_TESTS = re.compile(r"(^|[^a-z])test(s|ing|env)?($|[^a-z])|^requirements\.(txt|in)$")
# Tools that only report, or that would reorder, repeat or scatter the tests.
_UNWANTED = re.compile(
    r"pytest(-(cov|xdist|randomly|random-order|sugar|rerunfailures|runner|flake8|black|mypy.*|ruff|pylint))?"
    r"|coverage|coveralls|codecov|covdefaults|tox.*|nox|flake8.*|black|isort|mypy|pyright|pylint|ruff|pre-commit"
    r"|sphinx.*|twine|types-.*"
)
_COMPILED = (".c", ".cc", ".cpp", ".h", ".pyx", ".pxd", ".rs")


def declare(tree: Tree, extra_requirements: list[str]) -> Declaration:
    pyproject, config = read_toml(content(tree, "pyproject.toml")), read_ini(content(tree, "setup.cfg"))
    roots = import_roots(tree)
    modules = sorted({name for path in tree if is_source(path) and (name := top_module(path, roots))})
    project = dig(pyproject, "project")
    metadata = [
        pyproject.get("build-system"),
        [project.get(key) for key in ("name", "dependencies", "scripts", "entry-points")],
        dig(pyproject, "tool", "poetry", "dependencies"),
        config.get("options"),
        tree_digest({path: file for path, file in tree.items() if path == "setup.py" or path.endswith(_COMPILED)}),
    ]
    unreadable = bool(content(tree, "pyproject.toml").strip()) and not pyproject  # The build will say why.
    return Declaration(
        installable=bool("setup.py" in tree or project or "build-system" in pyproject or unreadable),
        requirements=sorted({*_test_requirements(tree, pyproject, config), *extra_requirements}),
        roots=roots,
        modules=modules,
        build_inputs=stable_id(repr(metadata)),
    )


def _test_requirements(tree: Tree, pyproject: dict[str, Any], config: dict[str, dict[str, str]]) -> Iterator[str]:
    """All that is listed for testing, and from other lists what the tests import."""
    tests = [content(tree, path) for path in tree if is_test(path) and path.endswith(".py")]
    imported = {canonicalize_name(name) for source in tests for name in imported_modules(source)}
    own = canonicalize_name(str(dig(pyproject, "project").get("name", "")))
    for title, lines in [
        *_toml_lists(pyproject),
        *_ini_lists(tree, config),
        *_setup_lists(tree),
        *_file_lists(tree),
    ]:
        for requirement in _parsed(lines):
            name = canonicalize_name(requirement.name)
            used = not imported.isdisjoint({name, re.sub("^py(thon-)?", "", name)}) or name.startswith("pytest-")
            if name != own and not _UNWANTED.fullmatch(name) and (used or _FOR_TESTS.search(title.lower())):
                # A tool pinned years ago seldom runs on today's interpreter.
                if any(clause.operator == "==" for clause in requirement.specifier) and title != "requirements.txt":
                    requirement.specifier = SpecifierSet()
                yield str(requirement)


def _parsed(lines: Iterable[Any]) -> Iterator[Requirement]:
    for line in lines:
        try:
            requirement = Requirement(re.split(r"\s+(#|--hash|\\)", str(line).strip())[0])
        except InvalidRequirement:
            continue
        if not requirement.url:
            yield requirement


def _toml_lists(pyproject: dict[str, Any]) -> Iterator[tuple[str, Iterable[Any]]]:
    for lists in (dig(pyproject, "project", "optional-dependencies"), dig(pyproject, "dependency-groups")):
        yield from ((title, lines) for title, lines in lists.items() if isinstance(lines, list))
    poetry = dig(pyproject, "tool", "poetry")
    yield "dev", dig(poetry, "dev-dependencies")
    yield from ((title, dig(group, "dependencies")) for title, group in dig(poetry, "group").items())


def _ini_lists(tree: Tree, config: dict[str, dict[str, str]]) -> Iterator[tuple[str, Iterable[Any]]]:
    yield from ((title, text.splitlines()) for title, text in dig(config, "options.extras_require").items())
    yield "tests", dig(config, "options").get("tests_require", "").splitlines()
    yield "testenv", dig(read_ini(content(tree, "tox.ini")), "testenv").get("deps", "").splitlines()


def _setup_lists(tree: Tree) -> Iterator[tuple[str, Iterable[Any]]]:
    """Literal lists in `setup.py` that stand under a keyword, a variable or a dictionary's key."""
    titled: list[tuple[str, ast.expr]] = []
    for node in nodes(content(tree, "setup.py")):
        if isinstance(node, ast.keyword) and node.arg == "tests_require":
            titled.append((node.arg, node.value))
        elif isinstance(node, ast.Assign) and re.search("require|deps", ast.unparse(node.targets[0]).lower()):
            titled.append((ast.unparse(node.targets[0]), node.value))
        elif isinstance(node, ast.keyword) and node.arg == "extras_require" and isinstance(node.value, ast.Dict):
            pairs = zip(node.value.keys, node.value.values, strict=True)
            titled += [(ast.unparse(key), value) for key, value in pairs if key]
    for title, value in titled:
        if isinstance(value, ast.List | ast.Tuple):
            yield title, [item.value for item in value.elts if isinstance(item, ast.Constant)]


def _file_lists(tree: Tree) -> Iterator[tuple[str, Iterable[Any]]]:
    for path in filter(_REQUIREMENTS_FILE.fullmatch, tree):
        # Beside its input, a compiled list only adds the dependencies of the dependencies.
        if not (path.endswith(".txt") and f"{path.removesuffix('.txt')}.in" in tree):
            yield path, content(tree, path).decode("utf-8-sig", "replace").splitlines()
