"""Calls cut from the text of tests. They reach what recording cannot: a test's own classes, fixtures and files."""

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

from swe_flywheel.environments.analysis.slicing import Module, all_bound, as_call, names_bound, names_used, needed
from swe_flywheel.environments.analysis.syntax import Function, parse_code
from swe_flywheel.environments.execution.run_tests import RecordedCall
from swe_flywheel.environments.files.trees import Tree, content, folders_of
from swe_flywheel.verifiers.oracle.assertions import claims

_CASES, _DEEPEST = 8, 5
_SET_UP = ("setUpClass", "setup_class", "setUp", "setup_method", "setup")
_BUILT_IN = {
    "tmp_path": "import pathlib\nimport tempfile\n"
    "tmp_path = pathlib.Path(tempfile.gettempdir(), 'tmp_path')\ntmp_path.mkdir(exist_ok=True)",
    "capsys": "import io\nimport sys\nimport types\nstreams = sys.stdout, sys.stderr = io.StringIO(), io.StringIO()\n"
    "capsys = types.SimpleNamespace(readouterr=lambda: types.SimpleNamespace("
    "out=streams[0].getvalue(), err=streams[1].getvalue()))",
}
Placed = tuple[Module, ast.stmt]


class Scenarios:
    def __init__(self, start: Tree, gold: Tree, roots: Sequence[str]) -> None:
        self._start, self._gold, self._files = start, gold, Module(gold, "", roots)

    def of(self, test: str, limit: int) -> list[RecordedCall]:
        """They may not run: only gold can tell."""
        path, *owners, name = test.partition("[")[0].split("::") if "::" in test else ("", "")
        module = self._files.neighbour(path)
        members = _members(module, owners[-1]) if owners else {}
        home, function = members.get(name) or module.find(name) or (module, None)
        if isinstance(function, Function):
            with suppress(RecursionError):
                cases = itertools.islice(self._cases(home, function), _CASES)
                calls = [_Scenario(self._gold, home, members).calls(function, case) for case in cases]
                in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*calls)))
                return list(itertools.islice(in_turn, limit))
        return []

    def _cases(self, module: Module, function: Function) -> Iterator[dict[str, ast.expr]]:
        """The values of its parameters, those that the starting tree's tests lack first."""
        known = "".join(content(self._start, module.path).decode(errors="replace").replace('"', "'").split())
        tables = [list(_table(module, one)) for one in function.decorator_list]
        for table in tables:
            table.sort(key=lambda row: all("".join(ast.unparse(one).split()) in known for one in row.values()))
        for rows in itertools.product(*filter(None, tables)):
            yield {name: value for row in rows for name, value in row.items()}


def _table(module: Module, decorator: ast.expr) -> Iterator[dict[str, ast.expr]]:
    if not (isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("parametrize")):
        return
    with suppress(ValueError, TypeError, AttributeError):
        spelled, rows = ast.literal_eval(decorator.args[0]), decorator.args[1:][0]
        names = spelled.replace(",", " ").split() if isinstance(spelled, str) else list(spelled)
        found = module.find(rows.id) if isinstance(rows, ast.Name) else None
        for row in getattr(getattr(found[1], "value", None) if found else rows, "elts", []):
            if isinstance(row, ast.Call) and ast.unparse(row.func).endswith("param"):
                yield dict(zip(names, row.args, strict=True))
            else:
                yield dict(zip(names, [row] if isinstance(spelled, str) and len(names) == 1 else row.elts, strict=True))


def _members(module: Module, owner: str, depth: int = 0) -> dict[str, Placed]:
    """A class's own, and those that it inherits within the tests."""
    home, node = module.find(owner) or (module, None)
    if not isinstance(node, ast.ClassDef) or depth > _DEEPEST:
        return {}
    members: dict[str, Placed] = {}
    for base in reversed(node.bases):
        members |= _members(home, ast.unparse(base), depth + 1)
    return members | {name: (home, one) for one in node.body for name in names_bound(one)}


class _Scenario:
    def __init__(self, tree: Tree, module: Module, members: dict[str, Placed]) -> None:
        self._tree, self._module, self._members = tree, module, members
        self._modules, self._provided = [module], set[str]()

    def calls(self, test: Function, case: dict[str, ast.expr]) -> Iterator[RecordedCall]:
        bound = all_bound(test.body)
        constants = {name: one for name, one in case.items() if isinstance(one, ast.Constant) and name not in bound}
        opening = [_assignment(name, value) for name, value in case.items() if name not in constants]
        self._provided |= {*case, "self", "cls"}
        set_up = [node for name in _SET_UP if isinstance(node := self._member(name), Function)]
        body = [*opening, *(one for function in set_up for one in function.body), *self._fixtures(test), *test.body]
        body = [_Flatten(constants).visit(copy.deepcopy(one)) for one in body]
        # From the end, where a fix most often adds its assertions.
        for before, value, role in list(claims([*self._attributes(body), *body]))[::-1]:
            kept, open_names = needed(before, value)
            done: set[tuple[str, str]] = set()
            prelude = [one for module in self._modules for one in module.prelude(open_names, done)]
            if code := as_call([*prelude, *kept], value):
                yield RecordedCall(code=code, role=role)

    def _member(self, name: str) -> ast.stmt | None:
        module, node = self._members.get(name, (self._module, None))
        self._modules += [module] if module not in self._modules else []
        return node

    def _attributes(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """The class's attributes and methods that the body uses, as variables and functions."""
        found: list[ast.stmt] = []
        for name in sorted(set[str]().union(*map(names_used, body))):
            if name.startswith("self_") and name not in self._provided and (node := self._member(name[5:])):
                self._provided.add(name)
                found += [*self._attributes([made := _unbound(name, node)]), made]
        return found

    def _fixtures(self, function: Function, depth: int = 0) -> Iterator[ast.stmt]:
        for name in (one.arg for one in function.args.args if one.arg not in self._provided and depth < _DEEPEST):
            self._provided.add(name)
            if fixture := self._fixture(name):
                yield from self._fixtures(fixture, depth + 1)
                yield from _until_given(name, fixture.body)
            else:
                yield from parse_code(_BUILT_IN.get(name, "")).body

    def _fixture(self, name: str) -> Function | None:
        conftests = ["conftest.py", *(f"{folder}/conftest.py" for folder in folders_of(self._module.path))][::-1]
        modules = [self._module, *(self._module.neighbour(path) for path in conftests if path in self._tree)]
        for module, node in filter(None, [self._members.get(name), *(module.find(name) for module in modules)]):
            if isinstance(node, Function) and any("fixture" in ast.unparse(one) for one in node.decorator_list):
                self._modules += [module] if module not in self._modules else []
                return node
        return None


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def _until_given(name: str, body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        given = statement.value if isinstance(statement, ast.Expr) else statement
        if isinstance(given, ast.Return | ast.Yield):
            yield _assignment(name, given.value or ast.Constant(None))
            return
        yield statement


def _unbound(name: str, member: ast.stmt) -> ast.stmt:
    if isinstance(member, ast.Assign | ast.AnnAssign) and member.value:
        return _assignment(name, member.value)
    node = copy.deepcopy(member)
    if isinstance(node, Function):
        node.decorator_list, node.args.args = [], [one for one in node.args.args if one.arg not in ("self", "cls")]
    if isinstance(node, Function | ast.ClassDef):
        node.name = name
    flattened: ast.stmt = _Flatten({}).visit(node)
    return flattened


class _Flatten(ast.NodeTransformer):
    """Makes `self.x` a variable, and writes constant parameters where they are used."""

    def __init__(self, constants: dict[str, ast.Constant]) -> None:
        self._constants = constants

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in ("self", "cls") and not node.attr.startswith("assert"):
            return ast.Name(f"self_{node.attr}", node.ctx)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._constants.get(node.id, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        shadows = any(one.arg in ("self", "cls", *self._constants) for one in node.args.args)
        return node if shadows else self.generic_visit(node)
