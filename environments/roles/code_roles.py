"""Where a name misleads: shipped code that is named like a test, and test code that is not. Pure.

What imports a file, and what it holds, decide.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from swe_flywheel.environments.files.config_files import option_words, values_of
from swe_flywheel.environments.files.trees import Tree, changes_between, content, folders_of
from swe_flywheel.environments.guest.rules.paths import is_under
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.environments.roles.import_graph import ImportGraph

_USES_PYTEST = re.compile(rb"^(from|import) +pytest\b|^def pytest_", re.M)
_DEFINES = re.compile(rb"^\s*((async +)?def|class) |\blambda\b", re.M)
_ASSERTS = re.compile(rb"^\s*(assert\b|raise AssertionError)", re.M)
_RETURNS = re.compile(rb"^\s*(return +\S|yield\b)", re.M)
_HELPING = re.compile(r"^test|(^|_)(support|helpers?|fixtures?|mocks?|fakes?|golden)(_|$)")
_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
_SHIPPED_NAMES = ("test", "tests", "tests.py")


class CodeRoles(NamedTuple):
    """Files and folders."""

    shipped: list[str]
    test_code: list[str]

    def is_source(self, path: str) -> bool:
        """`layout.is_source`, corrected."""
        if is_under(path, self.shipped):
            return path.endswith(".py") and not path.endswith("conftest.py")
        return layout.is_source(path) and not is_under(path, self.test_code)


def code_roles(tree: Tree, roots: Sequence[str]) -> CodeRoles:
    graph = ImportGraph(tree, roots)
    test_code = sorted({*_test_modules(tree, graph), *_helpers(tree, graph, roots)})
    return CodeRoles(sorted(_shipped(tree, graph, roots)), test_code)


def source_changes(old: Tree, new: Tree) -> list[str]:
    """The paths of the Python source that differs between two trees of one project."""
    both = {**old, **new}
    roles = code_roles(both, layout.import_roots(both))
    return list(filter(roles.is_source, changes_between(old, new)))


def _top(path: str, roots: Sequence[str]) -> str:
    """The top-level package or module that a path is part of."""
    root = next((root for root in roots if root and path.startswith(f"{root}/")), None)
    return path.partition("/")[0] if root is None else f"{root}/{path[len(root) + 1 :].partition('/')[0]}"


def _shipped(tree: Tree, graph: ImportGraph, roots: Sequence[str]) -> Iterator[str]:
    def package(path: str) -> str:
        return top if (top := _top(path, roots)) != path else path.rpartition("/")[0]

    def may_be_shipped(path: str) -> bool:
        is_code = path.endswith((".py", ".js", ".ts", ".jsx", ".tsx", ".mjs", ".cjs"))
        return is_code and layout.is_test(path) and package(path) in packages and not _is_test_module(tree, path)

    source = [path for path in tree if not (layout.belongs_to_verifier(path) or layout.is_aside(path))]
    packages = set(map(package, source))
    if not any(map(may_be_shipped, tree)):
        return
    imported = {found for path in source for found in graph.imports_of(path) if package(found) == package(path)}
    imported = set(filter(may_be_shipped, imported))
    imported |= graph.reached_from(imported, may_be_shipped)
    groups, patterns = defaultdict(list), layout.configured_names(tree)
    for path in filter(layout.is_test, tree):
        groups[layout.root_of_test(path)].append(path)
    for place, paths in groups.items():
        named = (path for path in paths if layout.is_test(path.rpartition("/")[2]) or layout.is_named(path, patterns))
        tested = any(layout.holds_tests(content(tree, path)) for path in named)
        tested |= any(_is_test_module(tree, path) for path in paths)
        above, _, name = place.rpartition("/")
        in_a_package = name in _SHIPPED_NAMES and f"{above}/__init__.py" in tree
        has_code = any(_DEFINES.search(content(tree, path)) for path in paths if path.endswith(".py"))
        yield from [place] if in_a_package and has_code and not tested else imported.intersection(paths)


def _is_test_module(tree: Tree, path: str) -> bool:
    """Beyond doubt. A template engine's `def test_odd(value)` is not enough."""
    data = re.sub(rb"@property\s+def", b"", layout.without_docstrings(content(tree, path)))
    if not path.endswith(".py"):
        return bool(re.search(rb"^\s*(describe|it|test|suite)(\.\w+)*\(", data, re.M))
    takes_nothing = re.search(rb"^def (test\w*\(\)|load_tests\()|def test\w+\(self\)", data, re.M)
    with_fixtures = re.search(rb"^def test", data, re.M) and _USES_PYTEST.search(data)
    return path.endswith("conftest.py") or bool(takes_nothing or with_fixtures)


def _test_modules(tree: Tree, graph: ImportGraph) -> Iterator[str]:
    """Those that hold tests of code elsewhere, and that nothing but their like imports."""
    patterns, modules = layout.configured_names(tree), [path for path in tree if path.endswith(".py")]
    found = {path for path in modules if not layout.is_test(path) and _only_tests(tree, path, patterns)}
    others = [path for path in modules if path not in found] if found else []
    found -= {imported for path in others for imported in graph.imports_of(path)}
    yield from found
    for folder in (folder.removeprefix("./").rstrip("/") for folder in option_words(tree, "testpaths")):
        inside = {path for path in tree if layout.is_source(path) and folder in folders_of(path) and tree[path].data}
        yield from [folder] if inside and inside <= found else []


def _only_tests(tree: Tree, path: str, patterns: Sequence[str]) -> bool:
    data = content(tree, path)
    is_named = layout.is_named(path, patterns)
    plain = b"def test" in data and _is_test_module(tree, path) and layout.holds_tests(data)
    return (is_named and bool(_ASSERTS.search(data))) or (plain and (is_named or b"TestCase" in data))


def _helpers(tree: Tree, graph: ImportGraph, roots: Sequence[str]) -> Iterator[str]:
    """Top-level modules and packages that are not packaged, and that only tests import, beside the code under test.

    One counts if it holds only fixtures, assertions and data, if all the packaged code lies elsewhere, or by its name.
    """
    lines = (line for name in _PACKAGING for line in content(tree, name).splitlines())
    packaging = b"\n".join(line for line in lines if not re.search(rb"addopts|testpaths|pythonpath|\W-p", line))
    tops = defaultdict(list)
    for path in filter(layout.is_source, tree):
        tops[_top(path, roots)].append(path)

    def may_help(top: str) -> bool:
        name = top.removesuffix(".py")
        if "/" in top or re.search(rb"\b%b\b" % re.escape(name.encode(errors="replace")), packaging):
            return False
        is_beside_source = packaging and "src" in roots and top not in layout.TOOL_FOLDERS
        return bool(is_beside_source or _HELPING.search(name)) or all(_is_helper(tree[path].data) for path in tops[top])

    if not (found := set(filter(may_help, tops))):
        return
    plugins = [path for name in values_of(option_words(tree, "addopts"), "-p") for path in graph.files_of(name)]
    by_tests = {*plugins, *graph.reached_from([*plugins, *filter(layout.is_test, tree)])}
    source = {path for top in tops.keys() - found for path in tops[top]}
    by_source = graph.reached_from(source)
    for top in found if source & by_tests else ():
        yield from by_tests.intersection(tops[top]) if by_source.isdisjoint(tops[top]) else ()


def _is_helper(data: bytes) -> bool:
    only_checks = _ASSERTS.search(data) and not _RETURNS.search(data)
    return bool(_USES_PYTEST.search(data) or only_checks or not _DEFINES.search(data))
