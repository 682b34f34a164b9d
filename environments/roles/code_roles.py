"""Finds the code whose name misleads: shipped code that is named like a test, and test code that is not.

The evidence is what imports a file, and what the file holds.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.pytest_config import configured_test_paths, option_words, values_of
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier, is_conftest, is_test, is_under
from swe_flywheel.environments.guest.rules.trees import changes_between, content, folders_of
from swe_flywheel.environments.roles.import_graph import ImportGraph
from swe_flywheel.environments.roles.import_paths import import_roots
from swe_flywheel.environments.roles.path_kinds import (
    DECLARES_JAVASCRIPT_TESTS,
    JAVASCRIPT_SUFFIXES,
    TOOL_FOLDERS,
    is_auxiliary,
    is_source,
    outermost_test_folder,
)
from swe_flywheel.environments.roles.pytest_discovery import (
    configured_test_patterns,
    holds_tests,
    matches_test_pattern,
    without_docstrings,
)

_USES_PYTEST = re.compile(rb"^(from|import) +pytest\b|^def pytest_", re.M)
_DEFINES_CODE = re.compile(rb"^\s*((async +)?def|class) |\blambda\b", re.M)
_ASSERTS = re.compile(rb"^\s*(assert\b|raise AssertionError)", re.M)
_RETURNS = re.compile(rb"^\s*(return +\S|yield\b)", re.M)
_HELPER_NAME = re.compile(r"^test|(^|_)(support|helpers?|fixtures?|mocks?|fakes?|golden)(_|$)")
_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SHIPPED_NAMES = ("test", "tests", "tests.py")
"""A package may ship a subpackage or module with such a name, as Django does `django.test`."""


class CodeRoles(NamedTuple):
    """The files and folders of one project that are not what their names suggest."""

    shipped: list[str]
    """Source that is named like a test."""
    test_code: list[str]
    """Tests and their helpers that are named like source."""

    def is_source(self, path: str) -> bool:
        """Tell whether the path is Python code that the project ships, by its name and these exceptions."""
        if is_under(path, self.shipped):
            return path.endswith(".py") and not is_conftest(path)
        return is_source(path) and not is_under(path, self.test_code)


def code_roles(tree: Tree, roots: Sequence[str]) -> CodeRoles:
    """Find the tree's misleadingly named code. `roots` are the folders on the import path."""
    graph = ImportGraph(tree, roots)
    test_code = {*_tests_named_like_source(tree, graph), *_helpers_named_like_source(tree, graph, roots)}
    return CodeRoles(sorted(_source_named_like_tests(tree, graph, roots)), sorted(test_code))


def source_changes(old: Tree, new: Tree) -> list[str]:
    """Return the paths of the Python source that differs between two trees of one project."""
    both = {**old, **new}
    roles = code_roles(both, import_roots(both))
    return list(filter(roles.is_source, changes_between(old, new)))


def _top_level_path(path: str, roots: Sequence[str]) -> str:
    """Return the path of the top-level package or module that a file is part of."""
    prefix = next((f"{root}/" for root in roots if root and path.startswith(f"{root}/")), "")
    return prefix + path.removeprefix(prefix).partition("/")[0]


def _source_named_like_tests(tree: Tree, graph: ImportGraph, roots: Sequence[str]) -> Iterator[str]:
    """Yield such files that their own package's source imports, and `test` subpackages that hold code but no tests."""

    def package_of(path: str) -> str:
        top = _top_level_path(path, roots)
        return path.rpartition("/")[0] if top == path else top

    source = [path for path in tree if not (belongs_to_verifier(path) or is_auxiliary(path))]
    packages = set(map(package_of, source))

    def may_be_shipped(path: str) -> bool:
        is_code = path.endswith((".py", *JAVASCRIPT_SUFFIXES))
        return is_code and is_test(path) and package_of(path) in packages and not _is_surely_a_test(tree, path)

    if not any(map(may_be_shipped, tree)):
        return
    imported = {file for path in source for file in graph.imports_of(path) if package_of(file) == package_of(path)}
    imported = set(filter(may_be_shipped, imported))
    imported |= graph.reached_from(imported, may_be_shipped)
    paths_by_test_root = defaultdict(list)
    for path in filter(is_test, tree):
        paths_by_test_root[outermost_test_folder(path)].append(path)
    for test_root, paths in paths_by_test_root.items():
        if _is_shipped_whole(tree, test_root, paths):
            yield test_root
        else:
            yield from imported.intersection(paths)


def _is_shipped_whole(tree: Tree, test_root: str, paths: list[str]) -> bool:
    """Tell whether a test folder or module, whose files are `paths`, is in a package and holds code but no tests."""
    parent, _, name = test_root.rpartition("/")
    if name not in _SHIPPED_NAMES or f"{parent}/__init__.py" not in tree:
        return False
    patterns = configured_test_patterns(tree)
    for path in paths:
        has_test_name = is_test(path.rpartition("/")[2]) or matches_test_pattern(path, patterns)
        if (has_test_name and holds_tests(content(tree, path))) or _is_surely_a_test(tree, path):
            return False
    return any(_DEFINES_CODE.search(content(tree, path)) for path in paths if path.endswith(".py"))


def _is_surely_a_test(tree: Tree, path: str) -> bool:
    """Tell whether the file is a test module beyond doubt. A template engine's `def test_odd(value)` is not enough."""
    code = re.sub(rb"@property\s+def", b"", without_docstrings(content(tree, path)))
    if not path.endswith(".py"):
        return bool(DECLARES_JAVASCRIPT_TESTS.search(code))
    takes_nothing = re.search(rb"^def (test\w*\(\)|load_tests\()|def test\w+\(self\)", code, re.M)
    takes_fixtures = re.search(rb"^def test", code, re.M) and _USES_PYTEST.search(code)
    return is_conftest(path) or bool(takes_nothing or takes_fixtures)


def _tests_named_like_source(tree: Tree, graph: ImportGraph) -> Iterator[str]:
    """Yield the modules that hold tests and that only their like import, and the `testpaths` that hold nothing else."""
    patterns = configured_test_patterns(tree)
    modules = [path for path in tree if path.endswith(".py")]
    tests = {path for path in modules if not is_test(path) and _looks_like_tests(tree, path, patterns)}
    if not tests:
        return
    tests -= {imported for path in modules if path not in tests for imported in graph.imports_of(path)}
    yield from tests
    for folder in configured_test_paths(tree):
        inside = {path for path in tree if is_source(path) and folder in folders_of(path) and tree[path].data}
        if inside and inside <= tests:
            yield folder


def _looks_like_tests(tree: Tree, path: str, patterns: Sequence[str]) -> bool:
    source = content(tree, path)
    has_test_name = matches_test_pattern(path, patterns)
    if has_test_name and _ASSERTS.search(source):
        return True
    defines_tests = b"def test" in source and _is_surely_a_test(tree, path) and holds_tests(source)
    return defines_tests and (has_test_name or b"TestCase" in source)


def _helpers_named_like_source(tree: Tree, graph: ImportGraph, roots: Sequence[str]) -> Iterator[str]:
    """Yield the files of top-level modules and packages that are not packaged and that only tests import.

    Such a module counts if all the packaged code lies elsewhere, if it is named like a helper, or if it holds only
    fixtures, assertions and data. None counts unless the tests also import some other source, the code under test.
    """
    packaging = _packaging_text(tree)
    files_by_top = defaultdict(list)
    for path in filter(is_source, tree):
        files_by_top[_top_level_path(path, roots)].append(path)

    def may_be_helper(top: str) -> bool:
        name = top.removesuffix(".py")
        if "/" in top or re.search(rb"\b%b\b" % re.escape(name.encode(errors="replace")), packaging):
            return False
        is_outside_src = bool(packaging) and "src" in roots and top not in TOOL_FOLDERS
        if is_outside_src or _HELPER_NAME.search(name):
            return True
        return all(_holds_only_test_support(tree[path].data) for path in files_by_top[top])

    candidates = set(filter(may_be_helper, files_by_top))
    if not candidates:
        return
    plugins = [path for name in values_of(option_words(tree, "addopts"), "-p") for path in graph.files_of(name)]
    used_by_tests = {*plugins, *graph.reached_from([*plugins, *filter(is_test, tree)])}
    source = {path for top in files_by_top.keys() - candidates for path in files_by_top[top]}
    if source.isdisjoint(used_by_tests):
        return
    used_by_source = graph.reached_from(source)
    for top in candidates:
        if used_by_source.isdisjoint(files_by_top[top]):
            yield from used_by_tests.intersection(files_by_top[top])


def _packaging_text(tree: Tree) -> bytes:
    """Return the text of the packaging files, without the lines that configure pytest."""
    lines = (line for name in _PACKAGING_FILES for line in content(tree, name).splitlines())
    return b"\n".join(line for line in lines if not re.search(rb"addopts|testpaths|pythonpath|\W-p", line))


def _holds_only_test_support(source: bytes) -> bool:
    """Tell whether a module uses pytest, only asserts, or only holds data."""
    only_asserts = _ASSERTS.search(source) and not _RETURNS.search(source)
    return bool(_USES_PYTEST.search(source) or only_asserts or not _DEFINES_CODE.search(source))
