"""Taking the expected side out of a test's assertions, and saying what each one claimed about the side that is left."""

import ast
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from swe_flywheel.environments.analysis.syntax import Function, parse_code
from swe_flywheel.environments.guest.rules.assertions import callee_name, claim_of
from swe_flywheel.environments.observing.scripts import reporting

ClaimRelation = Literal["equals", "near", "contains", "lacks", "truth", "raises", "loose"]

_EQUALITY = re.compile(r"(?i)assert_?\w*(equals?|close)\w*")
_INEXACT = re.compile(r"(?i).*(almost|close|approx|frame|series).*")
_UNORDERED = re.compile(r"(?i).*(count|items|unordered|queryset|html|xml|json|url).*")
_MOCK_ASSERTION = re.compile(r"assert_(not_)?(called|awaited|any_call|any_await|has_calls|has_awaits)\w*")
_RAISES = re.compile(r"(?i)(assert_?)?raises_?(?P<pattern>regexp?|message)?")
_WARNS = re.compile(r"(?i)(assert_?)?warns_?(?P<pattern>regexp?|message)?|deprecated_call")
_EXPECTED_NAME = re.compile(r"(?i).*(expect|want|desired|golden|reference).*")
_PATTERN_SYNTAX = re.compile(r"\\.|\[.*?\]|\(.*\)|.?[*?{].*?\}?|[.+^$]|.*\|.*")
_MATCHER = re.compile(r"ANY|approx|(Any|Is|Has)[A-Z]\w*|\w*Matcher")
_PLACES = ("places", "decimal", "significant")
_ACTIONS = ast.Call | ast.Await
_DEFAULT_TOLERANCE = 1e-5


class Claim(NamedTuple):
    """What an assertion required of the value that its statement now reports."""

    relation: ClaimRelation
    """`loose` is an equality of the assertion's own, which the host cannot apply."""
    operand: object = None
    """The item for `contains` and `lacks`, the tolerance for `near`, and the exceptions' names for `raises`."""
    message: str = ""
    """For `raises`, a text that the message has."""


class AssertionRemover(ast.NodeTransformer):
    """Turns each assertion of a function into a statement that only computes.

    `computed` are the variables that hold more than what the test's author wrote down. `helpers` are the tests' own
    functions that assert. Calls of those stay, because their assertions are rewritten too.
    """

    def __init__(self, computed: Collection[str], helpers: Collection[str]) -> None:
        self._computed = computed
        self._helpers = helpers
        self._depth = 0
        self._matchers: set[str] = set()
        self.claims: dict[ast.AST, Claim] = {}
        """What each statement that was made from an assertion stands for."""

    def visit_FunctionDef(self, node: ast.stmt) -> ast.AST:
        """Note that what follows is no step of its own, since an exception must be able to pass through it."""
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_Try = visit_FunctionDef

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """Note the variables that hold a wildcard."""
        if self._has_matcher(node.value):
            self._matchers.update(target.id for target in node.targets if isinstance(target, ast.Name))
        return node

    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        """Observe what the condition computes."""
        return self._observe(node.test)

    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        """Observe what a call of an assertion method would have compared."""
        call, name = node.value, callee_name(node.value)
        if not isinstance(call, ast.Call) or name in self._helpers:
            return [node]
        if _MOCK_ASSERTION.fullmatch(name) and isinstance(call.func, ast.Attribute):
            calls = _expression(f"[(call.args, call.kwargs) for call in {ast.unparse(call.func.value)}.call_args_list]")
            is_exact = ("once_with" in name or "_not_" in name) and not self._has_matcher(call)
            return [self._observed(calls, Claim("equals" if is_exact else "loose"))]
        if event := _RAISES.fullmatch(name) or _WARNS.fullmatch(name):
            rest = call.args[2:] if event["pattern"] else call.args[1:]
            if rest:
                action = ast.Expr(ast.Call(rest[0], rest[1:], call.keywords))
                return self.visit_With(ast.With([ast.withitem(call)], [action]))
        if _EQUALITY.fullmatch(name) and "not" not in name.lower() and len(call.args) >= 2:
            claim = _nearness(call) if _INEXACT.fullmatch(name) else Claim("equals")
            return self._observe_equality(
                call.args[0], call.args[1], Claim("loose") if _UNORDERED.match(name) else claim
            )
        condition = claim_of(call)
        return self._observe(condition) if condition else [node]

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        """Replace a manager that expects an exception or a warning by one that reports it, and drop `subTest`."""
        if any(_RAISES.fullmatch(callee_name(item.context_expr)) for item in node.items):
            self.visit_FunctionDef(node)
        else:
            self.generic_visit(node)
        body = node.body
        for item in reversed(node.items):
            manager, name = item.context_expr, callee_name(item.context_expr)
            if isinstance(manager, ast.Call) and (_RAISES.fullmatch(name) or _WARNS.fullmatch(name)):
                raises = _RAISES.fullmatch(name)
                stand_in = reporting("raised" if raises else "warned")
                block = ast.With([ast.withitem(stand_in, item.optional_vars)], body, lineno=0)
                names = re.findall(r"(\w+)(?![\w.])", "".join(map(ast.unparse, manager.args[:1])))
                self.claims[block] = Claim("raises", names, _message_of(manager)) if raises else Claim("truth")
                body = [block]
            elif name != "subTest":
                body = [ast.With([item], body, lineno=0)]
        return body

    def _observe(self, condition: ast.expr) -> list[ast.stmt]:
        match condition:
            case ast.BoolOp(ast.And(), parts):
                return [statement for part in parts for statement in self._observe(part)]
            case ast.UnaryOp(ast.Not(), operand):
                return [self._observed(_truth_of(operand), Claim("truth"))]
            case ast.Compare(left, [ast.Eq()], [right]):
                for inexact, other in ((right, left), (left, right)):
                    if isinstance(inexact, ast.Call) and callee_name(inexact) == "approx":
                        return [self._observed(other, _nearness(inexact))]
                return self._observe_equality(left, right, Claim("equals"))
            case ast.Compare(left, [ast.Is()], [ast.Constant()]) | ast.Compare(ast.Constant(), [ast.Is()], [left]):
                return [self._observed(left, Claim("equals"))]
            case ast.Compare(ast.Constant(item), [ast.In() | ast.NotIn() as operator], [container]) if (
                isinstance(item, str | bytes) and not self._depth
            ):
                return [self._observed(container, Claim("contains" if isinstance(operator, ast.In) else "lacks", item))]
        return [self._observed(_truth_of(condition), Claim("truth"))]

    def _observe_equality(self, left: ast.expr, right: ast.expr, claim: Claim) -> list[ast.stmt]:
        """Keep the side that the code under test computes. If both are, it is their equality that is claimed."""
        ranks = self._how_computed(left), self._how_computed(right)
        are_alike = bool(callee_name(left)) and callee_name(left) == callee_name(right)
        if self._has_matcher(left) or self._has_matcher(right):
            claim = Claim("loose")
        if ranks != (2, 2) and not (ranks == (1, 1) and are_alike):
            return [self._observed(right if ranks[1] > ranks[0] else left, claim)]
        equality = [self._observed(ast.Compare(left, [ast.Eq()], [right]), Claim("truth"))]
        return [*(equality if claim.relation == "equals" else []), self._observed(left, Claim("loose"))]

    def _has_matcher(self, side: ast.expr) -> bool:
        """Say whether an expression holds a wildcard such as `ANY`, which accepts more than gold's value."""
        names = {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(side)}
        return any(_MATCHER.fullmatch(str(name)) or name in self._matchers for name in names)

    def _observed(self, value: ast.expr, claim: Claim) -> ast.stmt:
        """Make the statement for an assertion. Within a function it has to report itself."""
        statement = ast.Expr(reporting("see", value, ast.Constant(claim.relation)) if self._depth else value)
        self.claims[statement] = claim
        return statement

    def _how_computed(self, side: ast.expr) -> int:
        """Rank a side: 0 if it is written down, 1 if it calls or looks up, and 2 if it uses a computed variable."""
        if isinstance(side, ast.Name | ast.Attribute) and _EXPECTED_NAME.fullmatch(ast.unparse(side)):
            return 0
        parts = list(ast.walk(side))
        if any(isinstance(part, ast.Name) and part.id in self._computed for part in parts):
            return 2
        return int(any(isinstance(part, ast.Call) or getattr(part, "attr", "").islower() for part in parts))


def computed_names(function: Function, is_helper: bool) -> set[str]:
    """Find a function's variables, except those that are only written down: with no call, from other such variables.

    A test's parameters are its fixtures. A helper's are taken to be written down, unless it calls their methods.
    """
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    computed = {"self"} if is_helper else set(parameters)
    bound: set[str] = set()
    written: set[ast.expr] = set()
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Store()) if node not in written:
                computed.add(name)
            case ast.Call(ast.Attribute(ast.Name(name))) if name in bound | parameters:
                computed.add(name)
            case ast.Assign([ast.Name(name) as target], value):
                bound.add(name)
                if name in parameters and not is_helper:  # A case's value, which the script assigns itself.
                    computed.discard(name)
                uses = (getattr(part, "id", "") in computed or isinstance(part, _ACTIONS) for part in ast.walk(value))
                if any(uses):
                    computed.add(name)
                else:
                    written.add(target)
    return computed


def _message_of(manager: ast.Call) -> str:
    """Return the text that a manager looks for in a message. Of a pattern, return its longest literal part."""
    patterns = [*manager.args[1:2], *(keyword.value for keyword in manager.keywords if keyword.arg == "match")]
    text = patterns[0].value if patterns and isinstance(patterns[0], ast.Constant) else None
    if not isinstance(text, str):
        return ""
    return text if "message" in callee_name(manager).lower() else max(_PATTERN_SYNTAX.split(text), key=len)


def _nearness(call: ast.Call) -> Claim:
    """Read the largest tolerance of an inexact assertion, which is then applied both relatively and absolutely."""
    is_approx = callee_name(call) == "approx"
    counts_places = "almost" in callee_name(call).lower()
    given = [("places" if counts_places else "tol", value) for value in call.args[1 if is_approx else 2 :][:2]]
    given += [(keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg]
    tolerances = [_DEFAULT_TOLERANCE]
    for name, value in given:
        if name not in _PLACES and not re.fullmatch(r".*tol.*|abs|rel|delta", name):
            continue
        if not (isinstance(value, ast.Constant) and isinstance(value.value, int | float | str)):
            return Claim("loose")
        if not isinstance(value.value, str):
            tolerances.append(1.5 * 10.0 ** -min(abs(value.value), 20) if name in _PLACES else float(value.value))
    return Claim("near", max(tolerances))


def _truth_of(condition: ast.expr) -> ast.expr:
    is_a_truth = isinstance(condition, ast.Compare) or callee_name(condition) in ("isinstance", "all", "any", "hasattr")
    return condition if is_a_truth else ast.Call(ast.Name("bool", ast.Load()), [condition], [])


def _expression(source: str) -> ast.expr:
    (statement,) = parse_code(f"({source})").body
    assert isinstance(statement, ast.Expr)
    return statement.value
