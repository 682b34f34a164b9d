"""Reading the cases of a parametrised test from its source, and writing one of them into its body."""

import ast
import copy
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from swe_flywheel.environments.analysis.slicing import ModuleBindings, names_bound_in
from swe_flywheel.environments.analysis.syntax import Function, parse_code
from swe_flywheel.environments.guest.rules.assertions import callee_name

Case = dict[str, ast.expr]
"""The value of each parameter."""
_MOST_COMBINATIONS = 500
_MOST_COMPUTED_CASES = 4


def cases_of(function: Function, class_decorators: Sequence[ast.expr], module: ModuleBindings) -> list[Case]:
    """List the combinations of the values that a test's decorators give it. Without any, there is one empty case."""
    tables = []
    for decorator in (*function.decorator_list, *class_decorators):
        if isinstance(decorator, ast.Call) and callee_name(decorator) == "parametrize":
            tables.append(_table(decorator, module))
        elif isinstance(decorator, ast.Call) and callee_name(decorator) == "given":
            names = [argument.arg for argument in function.args.args]
            strategies = dict(zip(reversed(names), reversed(decorator.args), strict=False))
            strategies |= {keyword.arg: keyword.value for keyword in decorator.keywords if keyword.arg}
            tables += [[{name: value} for value in _draws(strategy)] for name, strategy in strategies.items()]
    combinations = itertools.islice(itertools.product(*tables), _MOST_COMBINATIONS)
    return [{name: value for row in rows for name, value in row.items()} for rows in combinations]


def inlined_parameters(function: Function) -> dict[ast.expr, list[str]]:
    """Find the decorators whose cases can be written into the body, each with its parameters.

    Those that also feed a fixture cannot, as far as the function shows.
    """
    own = [argument.arg for argument in function.args.args]
    inlined: dict[ast.expr, list[str]] = {}
    for decorator in function.decorator_list:
        if not isinstance(decorator, ast.Call):
            continue
        keywords = [keyword.arg for keyword in decorator.keywords if keyword.arg]
        if callee_name(decorator) == "given":
            inlined[decorator] = [*own[len(own) - len(decorator.args) :], *keywords]
        elif callee_name(decorator) == "settings":
            inlined[decorator] = []
        elif callee_name(decorator) == "parametrize" and "indirect" not in keywords:
            first = [*decorator.args, *(keyword.value for keyword in decorator.keywords)][:1]
            names = re.findall(r"\w+", "".join(map(ast.unparse, first)))
            if names and set(names) <= set(own):
                inlined[decorator] = names
    return inlined


def without_inlined_parameters(function: Function) -> Function:
    """Return a shallow copy of a test without those decorators and their parameters."""
    inlined = inlined_parameters(function)
    names = {name for group in inlined.values() for name in group}
    plain = copy.copy(function)
    plain.decorator_list = [decorator for decorator in function.decorator_list if decorator not in inlined]
    plain.args = copy.copy(function.args)
    plain.args.args = [argument for argument in function.args.args if argument.arg not in names]
    return plain


def _draws(strategy: ast.expr) -> list[ast.expr]:
    """Return values of a Hypothesis strategy: both truth values, or else code that finds its simplest value."""
    if callee_name(strategy) == "booleans":
        return [ast.Constant(False), ast.Constant(True)]
    (statement,) = parse_code(f"hypothesis.find({ast.unparse(strategy)}, lambda _: True)").body
    assert isinstance(statement, ast.Expr)
    return [statement.value]


def _table(decorator: ast.Call, module: ModuleBindings) -> list[Case]:
    """Read the cases of one decorator."""
    arguments = [*decorator.args, *(keyword.value for keyword in decorator.keywords)]
    if len(arguments) < 2:
        return []
    names = re.findall(r"\w+", ast.unparse(arguments[0]))
    cases = []
    for row in rows_of(arguments[1], module):
        values = [row]
        if isinstance(row, ast.Call) and callee_name(row) == "param":
            values = row.args
        elif len(names) > 1 or not isinstance(arguments[0], ast.Constant):
            items = [_item(row, index) for index in range(len(names))]
            values = row.elts if isinstance(row, ast.Tuple | ast.List) else items
        if len(values) == len(names):
            cases.append(dict(zip(names, values, strict=True)))
    return cases


def rows_of(table: ast.expr, module: ModuleBindings) -> list[ast.expr]:
    """Return the items of a list that is written out or named. Of one that is computed, refer to the first few."""
    if isinstance(table, ast.Name) and (found := module.find(table.id)) and isinstance(found[1], ast.Assign):
        table = found[1].value
    if isinstance(table, ast.List | ast.Tuple | ast.Set):
        return [row for row in table.elts if not isinstance(row, ast.Starred)]
    listed = ast.Call(ast.Name("list", ast.Load()), [table], [])
    return [_item(listed, index) for index in range(_MOST_COMPUTED_CASES)]


def _item(sequence: ast.expr, index: int) -> ast.expr:
    return ast.Subscript(sequence, ast.Constant(index), ast.Load())


def likeliest_first(cases: Sequence[Case], old_file: str, failing_ids: Sequence[str]) -> list[Case]:
    """Order cases by how likely they are to fail: new ones first, and then those that look like a failing id."""
    old_words = set(re.findall(r"\w+", old_file))
    id_words = [set(re.findall(r"\w+", test.partition("[")[2])) for test in failing_ids]

    def rank(case: Case) -> tuple[bool, bool, float]:
        words = set(re.findall(r"\w+", _text(case)))
        likeness = max((len(words & other) / (len(other) or 1) for other in id_words), default=0)
        return words <= old_words, _text(case) in old_file, -likeness

    return sorted(cases, key=rank)


def _text(case: Case) -> str:
    return ", ".join(map(ast.unparse, case.values()))


def with_case(body: list[ast.stmt], case: Case) -> list[ast.stmt]:
    """Write each value in the place of its parameter where that reads well, and otherwise assign it at the top."""
    body = _Branches(case).visit(ast.Module(body, [])).body
    nodes = [node for statement in body for node in ast.walk(statement)]
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    shadowed = names_bound_in(nodes) | {node.arg for node in nodes if isinstance(node, ast.arg)}
    in_place = {
        name: value
        for name, value in case.items()
        if name not in shadowed | _names_to_keep(nodes) and (uses[name] == 1 or isinstance(value, ast.Constant))
    }
    assignments = [assignment(name, value) for name, value in case.items() if uses[name] and name not in in_place]
    return [*assignments, *map(_Substitution(in_place).visit, body)]


def with_assigned_case(body: list[ast.stmt], case: Case) -> list[ast.stmt]:
    """Assign a case's values at the top, and keep only the branches that it takes. A value that only chose them goes.

    Otherwise `if expected is None:` would keep the expected value in a script.
    """
    nodes = [node for statement in body for node in ast.walk(statement)] if case else []
    if any(isinstance(node, ast.If | ast.IfExp) for node in nodes):
        rebound = names_bound_in(nodes) | {node.arg for node in nodes if isinstance(node, ast.arg)}
        fixed = {name: value for name, value in case.items() if name not in rebound}
        taken = _Branches(fixed).visit(copy.deepcopy(ast.Module(body, [])))
        gone = _names_in(nodes) - _names_in(ast.walk(taken))
        body, case = taken.body, {name: value for name, value in case.items() if name not in gone}
    return [*(assignment(name, value) for name, value in case.items()), *body]


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _names_to_keep(nodes: Iterable[ast.AST]) -> set[str]:
    """Find the names that a value must not replace: in conditions and f-strings, before a dot, or evaluated later."""
    places: list[ast.AST] = []
    for node in nodes:
        if isinstance(node, ast.If | ast.IfExp):
            places.append(node.test)
        elif isinstance(node, ast.JoinedStr | ast.Lambda | Function):
            places.append(node)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            places.append(node.value)
    return _names_in(part for place in places for part in ast.walk(place))


def assignment(name: str, value: ast.expr) -> ast.stmt:
    """Make the statement `name = value`."""
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


class _Branches(ast.NodeTransformer):
    """Keeps only the branch that a case takes, where a condition is a parameter or compares one with a constant."""

    def __init__(self, case: Case) -> None:
        self._constants: dict[str, object] = {}
        for name, value in case.items():
            with suppress(ValueError, TypeError):
                self._constants[name] = ast.literal_eval(value)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        """Return the statements of the branch that is taken, if that is known."""
        self.generic_visit(node)
        holds = self._decide(node.test)
        return node if holds is None else (node.body if holds else node.orelse) or ast.Pass()

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        """Return the value that is chosen, if that is known."""
        self.generic_visit(node)
        holds = self._decide(node.test)
        return node if holds is None else node.body if holds else node.orelse

    def _decide(self, condition: ast.expr) -> bool | None:
        match condition:
            case ast.Name(name) if name in self._constants:
                return bool(self._constants[name])
            case ast.Compare(ast.Name(name), [operator], [ast.Constant(value)]) if name in self._constants:
                is_same = self._constants[name] == value
                return {ast.Eq: is_same, ast.Is: is_same, ast.NotEq: not is_same, ast.IsNot: not is_same}.get(
                    type(operator)
                )
        return None


class _Substitution(ast.NodeTransformer):
    """Replaces variables by their values."""

    def __init__(self, values: Case) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Return the value that this name stands for, or else the name."""
        return copy.deepcopy(self._values.get(node.id, node))
