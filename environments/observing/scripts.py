"""The text of an observed test, and the code that makes it report.

A script's first line names the test in whose place it runs. The rest is that test's body, read like a session at a
prompt: each statement reports its value or its exception, and the next one runs either way.
"""

import ast
import re
import textwrap

from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.guest.observing.transcript import NAME
from swe_flywheel.environments.guest.rules.assertions import callee_name
from swe_flywheel.environments.guest.rules.ids import TestId

_HEADER = "# In the place of "
_JUMPS = ast.Return | ast.Break | ast.Continue | ast.Pass | ast.Global | ast.Nonlocal


def script_header(test: str) -> str:
    """Write the first line of a script that runs in the place of a test function."""
    return f"{_HEADER}{test}"


def is_script(call: str) -> bool:
    """Say whether a sealed call is an observed test, and not a few lines that run alone."""
    return call.startswith(_HEADER)


def original_of(script: str) -> TestId:
    """Return the test function whose fixtures and decorators a script uses."""
    return TestId(script.partition("\n")[0].removeprefix(_HEADER))


def line_of(report: str) -> int:
    """Return the line of the statement that made the report with this key."""
    return int(re.split(r"[:#]", report)[0])


def relation_in(report: str) -> str:
    """Return the relation of the assertion that made a report from within a statement. Empty for a statement's own."""
    return report.partition("#")[0].partition(":")[2]


def statement_of(script: str, report: str) -> str:
    """Return the first line of the statement that made a report."""
    return script.split("\n")[line_of(report) - 1].strip()


def reporting(method: str, *arguments: ast.expr) -> ast.Call:
    """Make a call of one of the `Transcriber`'s methods."""
    return ast.Call(ast.Attribute(ast.Name(NAME, ast.Load()), method, ast.Load()), list(arguments), [])


def instrumented(script: str, indent: str) -> str:
    """Return a script's statements as code that reports, indented. Raises `SyntaxError`."""
    body = _with_steps(parse_code(script).body)
    return textwrap.indent(ast.unparse(ast.Module(body or [ast.Pass()], [])), indent)


def _with_steps(statements: list[ast.stmt]) -> list[ast.stmt]:
    return [statement if isinstance(statement, _JUMPS) else _as_step(statement) for statement in statements]


def _as_step(statement: ast.stmt) -> ast.stmt:
    """Wrap a statement so that it reports. So are its parts, unless an exception must be able to pass through them."""
    match statement:
        case ast.Expr():
            statement.value = reporting("result", statement.value)
        case ast.Assign():
            statement.value = reporting("assigned", statement.value)
        case ast.If() | ast.For() | ast.AsyncFor() | ast.While():
            statement.body, statement.orelse = _with_steps(statement.body), _with_steps(statement.orelse)
        case ast.With() | ast.AsyncWith() if callee_name(statement.items[0].context_expr) != "raised":
            statement.body = _with_steps(statement.body)
    return ast.With([ast.withitem(reporting("step", ast.Constant(statement.lineno)))], [statement], lineno=0)
