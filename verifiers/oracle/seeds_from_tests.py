"""Cutting self-contained calls from the text of tests.

These reach what recording cannot: a test's own classes, fixtures and files.
"""

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

from swe_flywheel.environments.analysis.slicing import (
    ModuleBindings,
    backward_slice,
    format_call,
    names_bound,
    names_bound_in,
    names_used,
)
from swe_flywheel.environments.analysis.syntax import Function, parse_code
from swe_flywheel.environments.execution.recordings import RecordedCall
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content, folders_of
from swe_flywheel.verifiers.oracle.assertions import claims_in

Parameters = dict[str, ast.expr]
"""The value of each parameter in one case of a parametrized test."""
Members = dict[str, tuple[ModuleBindings, ast.stmt]]
"""The members of a test class by name, each with the module that defines it."""

_MOST_CASES = 8
_MOST_NESTING = 5
_MEMBER_PREFIX = "self_"
_SET_UP_METHODS = ("setUpClass", "setup_class", "setUp", "setup_method", "setup")
_BUILT_IN_FIXTURES = {
    "tmp_path": "import pathlib\nimport tempfile\n"
    "tmp_path = pathlib.Path(tempfile.gettempdir(), 'tmp_path')\ntmp_path.mkdir(exist_ok=True)",
    "capsys": "import io\nimport sys\nimport types\nstreams = sys.stdout, sys.stderr = io.StringIO(), io.StringIO()\n"
    "capsys = types.SimpleNamespace(readouterr=lambda: types.SimpleNamespace("
    "out=streams[0].getvalue(), err=streams[1].getvalue()))",
}


class CallExtractor:
    """Cuts calls from the tests of a gold tree."""

    def __init__(self, start: Tree, gold: Tree, roots: Sequence[str]) -> None:
        self._start = start
        self._gold = gold
        self._root = ModuleBindings(gold, "", roots)

    def extract(self, test: str, limit: int) -> list[RecordedCall]:
        """Cut up to `limit` calls from a test, one for each assertion of each case. Some may fail to run."""
        test = TestId(test)
        if not test.names:
            return []
        *classes, name = test.names
        test_module = self._root.neighbour(test.path)
        members = _class_members(test_module, classes[-1]) if classes else {}
        module, function = members.get(name) or test_module.find(name) or (test_module, None)
        if isinstance(function, Function):
            with suppress(RecursionError):
                cases = itertools.islice(self._cases(module, function), _MOST_CASES)
                calls_by_case = [_FlattenedTest(self._gold, module, members).calls(function, case) for case in cases]
                in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*calls_by_case)))
                return list(itertools.islice(in_turn, limit))
        return []

    def _cases(self, module: ModuleBindings, function: Function) -> Iterator[Parameters]:
        """Yield the parameters of each case of a test, first those that the starting tree's tests lack."""
        old_text = _without_spaces(content(self._start, module.path).decode(errors="replace").replace('"', "'"))

        def is_old(row: Parameters) -> bool:
            return all(_without_spaces(ast.unparse(value)) in old_text for value in row.values())

        tables = [sorted(_parametrize_rows(module, decorator), key=is_old) for decorator in function.decorator_list]
        for rows in itertools.product(*filter(None, tables)):
            yield {name: value for row in rows for name, value in row.items()}


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _parametrize_rows(module: ModuleBindings, decorator: ast.expr) -> Iterator[Parameters]:
    """Yield the rows of a `parametrize` decorator, as far as they are written out. Any other decorator has none."""
    if not (isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("parametrize")):
        return
    if len(decorator.args) < 2:  # They are given by keyword.
        return
    with suppress(ValueError, TypeError, AttributeError):
        argnames = ast.literal_eval(decorator.args[0])
        names = argnames.replace(",", " ").split() if isinstance(argnames, str) else list(argnames)
        rows_are_values = isinstance(argnames, str) and len(names) == 1
        table: ast.AST | None = decorator.args[1]
        if isinstance(table, ast.Name) and (definition := module.find(table.id)):
            table = getattr(definition[1], "value", None)
        for row in getattr(table, "elts", []):
            if isinstance(row, ast.Call) and ast.unparse(row.func).endswith("param"):
                values = row.args
            else:
                values = [row] if rows_are_values else row.elts
            yield dict(zip(names, values, strict=True))


def _class_members(module: ModuleBindings, class_name: str, depth: int = 0) -> Members:
    """Collect a test class's own members, and those that it inherits from other classes of the tests."""
    defining_module, node = module.find(class_name) or (module, None)
    if not isinstance(node, ast.ClassDef) or depth > _MOST_NESTING:
        return {}
    members: Members = {}
    for base in reversed(node.bases):
        members |= _class_members(defining_module, ast.unparse(base), depth + 1)
    return members | {name: (defining_module, member) for member in node.body for name in names_bound(member)}


class _FlattenedTest:
    """Writes one case of a test as plain statements, with its set-up, fixtures and class members inlined."""

    def __init__(self, tree: Tree, module: ModuleBindings, members: Members) -> None:
        self._tree = tree
        self._module = module
        self._members = members
        self._modules_used = [module]
        self._provided: set[str] = set()

    def calls(self, test: Function, case: Parameters) -> Iterator[RecordedCall]:
        """Yield a call for each claim of the test, with only the statements and imports that the claim needs."""
        body = self._flat_body(test, case)
        # From the end, where a fix most often adds its assertions.
        for before, value, role in reversed(list(claims_in([*self._members_used_by(body), *body]))):
            steps, unbound = backward_slice(before, value)
            included: set[tuple[str, str]] = set()
            prelude = [statement for module in self._modules_used for statement in module.prelude(unbound, included)]
            if code := format_call([*prelude, *steps], value):
                yield RecordedCall(code=code, role=role)

    def _flat_body(self, test: Function, case: Parameters) -> list[ast.stmt]:
        """Return the test's body, after statements for its parameters, its class's set-up and its fixtures."""
        rebound = names_bound_in(test.body)
        constants = {
            name: value for name, value in case.items() if isinstance(value, ast.Constant) and name not in rebound
        }
        body = [_assignment(name, value) for name, value in case.items() if name not in constants]
        self._provided |= {*case, "self", "cls"}
        for name in _SET_UP_METHODS:
            set_up = self._member(name)
            if isinstance(set_up, Function):
                body += set_up.body
        body += [*self._fixture_statements(test), *test.body]
        return [_Flatten(constants).visit(copy.deepcopy(statement)) for statement in body]

    def _member(self, name: str) -> ast.stmt | None:
        module, node = self._members.get(name, (self._module, None))
        self._use_module(module)
        return node

    def _use_module(self, module: ModuleBindings) -> None:
        if module not in self._modules_used:
            self._modules_used.append(module)

    def _members_used_by(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Define the class's attributes and methods that the statements use, as variables and functions."""
        statements: list[ast.stmt] = []
        for name in sorted(set[str]().union(*map(names_used, body))):
            if not name.startswith(_MEMBER_PREFIX) or name in self._provided:
                continue
            if member := self._member(name.removeprefix(_MEMBER_PREFIX)):
                self._provided.add(name)
                definition = _as_top_level(name, member)
                statements += [*self._members_used_by([definition]), definition]
        return statements

    def _fixture_statements(self, function: Function, depth: int = 0) -> Iterator[ast.stmt]:
        """Yield statements that give each of the function's fixtures its value, after the fixtures that it needs."""
        if depth >= _MOST_NESTING:
            return
        for name in (parameter.arg for parameter in function.args.args):
            if name in self._provided:
                continue
            self._provided.add(name)
            if fixture := self._find_fixture(name):
                yield from self._fixture_statements(fixture, depth + 1)
                yield from _fixture_set_up(name, fixture.body)
            else:
                yield from parse_code(_BUILT_IN_FIXTURES.get(name, "")).body

    def _find_fixture(self, name: str) -> Function | None:
        """Look for a fixture in the test's class, its module, and then each `conftest.py` from the nearest."""
        conftests = ["conftest.py", *(f"{folder}/conftest.py" for folder in folders_of(self._module.path))][::-1]
        modules = [self._module, *(self._module.neighbour(path) for path in conftests if path in self._tree)]
        for module, node in filter(None, [self._members.get(name), *(module.find(name) for module in modules)]):
            if isinstance(node, Function) and any("fixture" in text for text in map(ast.unparse, node.decorator_list)):
                self._use_module(module)
                return node
        return None


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def _fixture_set_up(name: str, body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a fixture's statements up to its `return` or `yield`, which becomes an assignment to `name`."""
    for statement in body:
        node = statement.value if isinstance(statement, ast.Expr) else statement
        if isinstance(node, ast.Return | ast.Yield):
            yield _assignment(name, node.value or ast.Constant(None))
            return
        yield statement


def _as_top_level(name: str, member: ast.stmt) -> ast.stmt:
    """Turn a class's attribute, method or inner class into a variable, function or class called `name`."""
    if isinstance(member, ast.Assign | ast.AnnAssign) and member.value:
        return _assignment(name, member.value)
    node = copy.deepcopy(member)
    if isinstance(node, Function):
        node.decorator_list = []
        node.args.args = [parameter for parameter in node.args.args if parameter.arg not in ("self", "cls")]
    if isinstance(node, Function | ast.ClassDef):
        node.name = name
    flattened: ast.stmt = _Flatten({}).visit(node)
    return flattened


class _Flatten(ast.NodeTransformer):
    """Makes `self.x` the variable `self_x`, and writes constant parameters where they are used."""

    def __init__(self, constants: dict[str, ast.Constant]) -> None:
        self._constants = constants

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Replace an attribute of `self` or `cls`, unless it is one of `TestCase`'s assertion methods."""
        if isinstance(node.value, ast.Name) and node.value.id in ("self", "cls") and not node.attr.startswith("assert"):
            return ast.Name(_MEMBER_PREFIX + node.attr, node.ctx)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Replace a constant parameter by its value."""
        return self._constants.get(node.id, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Leave an inner function alone if its parameters shadow any of these names."""
        shadows = any(parameter.arg in ("self", "cls", *self._constants) for parameter in node.args.args)
        return node if shadows else self.generic_visit(node)
