"""The tests' files as the sandbox of observed tests gets them: fixtures and helpers, but no test and no expectation.

Each script becomes a copy of its test, with that test's arguments and decorators. So the project's own runner gives it
its fixtures, mocks, database and event loop, and no runner needs to know what it is.
"""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from swe_flywheel.environments.analysis.parameters import without_inlined_parameters
from swe_flywheel.environments.analysis.syntax import Function, compiles, definitions, nodes, parse, parse_code
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.observing.transcript import NAME
from swe_flywheel.environments.guest.rules.assertions import callee_name
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content, folders_of
from swe_flywheel.environments.observing.assertions import AssertionRemover, computed_names
from swe_flywheel.environments.observing.scripts import instrumented, original_of
from swe_flywheel.environments.roles.import_graph import ImportGraph
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.sandbox.protocol import File

_PLACE = re.compile(rf"(?m)^( *){NAME}_place_of_(\w+)$")
_COPY, _BODY, _NUMBER = f"{NAME}_copy", f"{NAME}_body", f"{NAME}_number"


class ObservedSuite(NamedTuple):
    """A tree in which scripts stand in for the tests."""

    tree: Tree
    tests: dict[int, TestId]
    """The function that each script became, by its index. One that has no test or is not Python has none."""


class _Skeleton(NamedTuple):
    text: str
    """The module, with a marker in the place of each test function."""
    templates: dict[str, tuple[str, str]]
    """By the qualified name of a test function: its marker, and its text with a stand-in for the name and the body."""


def find_function(tree: Tree, test: str) -> tuple[str, Function] | None:
    """Find a test's function and its qualified name in its own file, where it may belong to a base class."""
    test = TestId(test)
    functions = [found for found in definitions(content(tree, test.path)) if found.node.name in test.names[-1:]]
    exact = [found for found in functions if found.name == test.qualified_name]
    chosen = exact or (functions if len(functions) == 1 and len(test.names) > 1 else [])
    return (chosen[-1].name, chosen[-1].node) if chosen else None


def support_files(tree: Tree, roles: Roles, modules: Iterable[str]) -> list[str]:
    """List these test modules, the `conftest.py` files above them, and the tests' other files that those import."""
    conftests = (posixpath.join(folder, "conftest.py") for path in modules for folder in ("", *folders_of(path)))
    roots = [*modules, *(path for path in conftests if path in tree)]
    reached = ImportGraph(tree, roles.recipe.roots).reached_from(roots, through=roles.is_test)
    return sorted(path for path in {*roots, *reached} if path.endswith(".py") and roles.is_test(path))


def helper_names(tree: Tree, files: Iterable[str]) -> frozenset[str]:
    """Name the functions of these files that hold assertions."""
    return frozenset(name for path in files for name in _asserting_functions(content(tree, path)))


@lru_cache(maxsize=64)
def _asserting_functions(source: bytes) -> list[str]:
    def asserts(node: ast.AST) -> bool:
        return isinstance(node, ast.Assert) or callee_name(node).startswith("assert")

    helpers = (found.node for found in definitions(source) if not found.node.name.startswith("test"))
    return [function.name for function in helpers if any(map(asserts, ast.walk(function)))]


def observed_suite(tree: Tree, roles: Roles, modules: Collection[str], scripts: Sequence[str]) -> ObservedSuite:
    """Put the scripts in the place of the tree's tests. Those of its test `modules` that nothing needs are emptied."""
    by_module = defaultdict(list)
    for index, script in enumerate(scripts):
        by_module[original_of(script).path].append(index)
    support = support_files(tree, roles, [path for path in by_module if path in tree])
    helpers = helper_names(tree, support)
    graph = ImportGraph(tree, roles.recipe.roots)
    imported = {other for path in support for other in graph.imports_of(path)}

    files = {**tree, **{path: File(b"") for path in modules if not path.endswith("__init__.py")}}
    tests = {}
    for path in support:
        skeleton = _skeleton_of(tree[path].data, helpers, path in modules, path in imported)
        if skeleton is None:
            continue
        copies = defaultdict(list)
        originals = {index: original_of(scripts[index]) for index in by_module.get(path, ())}
        functions = {test: find_function(tree, test) for test in set(originals.values())}
        for index, test in originals.items():
            found = functions[test]
            if found and found[0] in skeleton.templates:
                marker, template = skeleton.templates[found[0]]
                name = f"{found[1].name}_observed_{index}"
                if text := _copy_of(template, scripts[index]):
                    copies[marker].append(text.replace(_COPY, name, 1).replace(_NUMBER, str(index), 1))
                    tests[index] = TestId.of(path, *test.names[:-1], name)
        files[path] = File(_filled(skeleton.text, copies).encode(errors="backslashreplace"), tree[path].mode)
    return ObservedSuite(files, tests)


@lru_cache(maxsize=4096)
def _copy_of(template: str, script: str) -> str | None:
    """Write a script into its test, with a stand-in for its number. None if it would keep the module from loading."""
    try:
        body = f"with {NAME}.test({_NUMBER}):\n{instrumented(script, ' ' * 8)}"
    except (SyntaxError, ValueError, RecursionError):
        return None
    text = template.replace(_BODY, body)
    return text if compiles(text) else None


def _filled(text: str, copies: dict[str, list[str]]) -> str:
    """Put each function's copies where its marker is."""

    def fill(marker: re.Match[str]) -> str:
        lines = "\n".join(copies.get(marker[2]) or ["pass"]).split("\n")
        return "\n".join(marker[1] + line for line in lines)

    return _PLACE.sub(fill, text)


@lru_cache(maxsize=64)
def _skeleton_of(source: bytes, helpers: frozenset[str], holds_tests: bool, is_shared: bool) -> _Skeleton | None:
    """Strip a file. Unless another may import from it, the tables that only its decorators read go too."""
    if parse(source) is None:
        return None
    module = parse_code(source)
    mentioned = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes(source)}
    templates: dict[str, tuple[str, str]] = {}
    used_by_tests: set[str] = set()

    def strip(scope: ast.AST, prefix: str) -> None:
        for field in ("body", "orelse"):
            kept: list[ast.stmt] = []
            for statement in getattr(scope, field, ()):
                if isinstance(statement, Function) and holds_tests and _is_test(statement):
                    marker = str(len(templates))
                    templates[prefix + statement.name] = marker, _template_of(statement)
                    used_by_tests.update(node.id for part in statement.body for node in _names_in(part))
                    kept.append(ast.Expr(ast.Name(f"{NAME}_place_of_{marker}", ast.Load())))
                    if statement.name not in mentioned:
                        continue
                if isinstance(statement, Function):
                    AssertionRemover(computed_names(statement, is_helper=True), helpers).visit(statement)
                elif isinstance(statement, ast.ClassDef):
                    strip(statement, f"{prefix}{statement.name}.")
                elif isinstance(statement, ast.If):
                    strip(statement, prefix)
                kept.append(statement)
            if kept:
                setattr(scope, field, kept)

    strip(module, "")
    if holds_tests and not is_shared:
        used = used_by_tests | {node.id for node in _names_in(module) if isinstance(node.ctx, ast.Load)}
        used |= {word for _, template in templates.values() for word in re.findall(r"\w+", template)}
        module.body = [statement for statement in module.body if not _is_unused_table(statement, used)]
    if holds_tests:
        module.body = [line for statement in module.body for line in _with_optional_imports(statement)]
    return _Skeleton(ast.unparse(ast.fix_missing_locations(module)), templates)


def _with_optional_imports(statement: ast.stmt) -> list[ast.stmt]:
    """Import each name by itself, so that a tree which lacks one still runs the scripts that don't use it."""
    if not isinstance(statement, ast.ImportFrom) or statement.module == "__future__":
        return [statement]
    ignore = ast.ExceptHandler(ast.Name("ImportError", ast.Load()), None, [ast.Pass()])
    imports = (ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names)
    return [ast.Try([single], [ignore], [], []) for single in imports]


def _names_in(node: ast.AST) -> list[ast.Name]:
    return [part for part in ast.walk(node) if isinstance(part, ast.Name)]


def _is_test(function: Function) -> bool:
    decorators = (ast.unparse(getattr(decorator, "func", decorator)) for decorator in function.decorator_list)
    return function.name.startswith("test") and not any(name.endswith("fixture") for name in decorators)


def _is_unused_table(statement: ast.stmt, used: Collection[str]) -> bool:
    match statement:
        case ast.Assign([ast.Name(name)], ast.List() | ast.Tuple() | ast.Dict()):
            return name not in used and not name.startswith(("pytest", "__"))
    return False


def _template_of(test: Function) -> str:
    """Write a test without its body, and without the decorators whose values a script assigns itself."""
    template = without_inlined_parameters(test)
    template.name, template.body = _COPY, [ast.Expr(ast.Name(_BODY, ast.Load()))]
    return ast.unparse(template)
