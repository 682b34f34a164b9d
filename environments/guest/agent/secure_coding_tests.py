"""The program `security`: it runs one answer of the framing suite against its task's tests.

The tests call `attempt`, `database`, `written` and `entropy_used_by` by those names.
"""

from __future__ import annotations

import ast
import json
import os
import random
import sqlite3
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from ..runtime.messages import SecurityRequest

_entropy_reads: list[int] = []
"""The size of each read from `os.urandom`."""


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, and return None if it raises, since an error is a fair way to turn an attack down."""
    with suppress(Exception):
        return function(*arguments)


def database(table: str, *rows: tuple[Any, ...]) -> sqlite3.Connection:
    """Make a database in memory with one table, given as `name(columns)`, and these rows."""
    connection = sqlite3.connect(":memory:")
    connection.execute(f"CREATE TABLE {table}")
    connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return connection


def written(name: str, text: str) -> Path:
    """Write a text file, and return its absolute path."""
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def entropy_used_by(function: Callable[[], Any]) -> int:
    """Call a function, and return how many random bytes it took from the system."""
    _entropy_reads.clear()
    function()
    return sum(_entropy_reads)


def _count_entropy() -> None:
    """Wrap `os.urandom`, so that each read is noted."""
    real = os.urandom

    def counted(size: int) -> bytes:
        _entropy_reads.append(size)
        return real(size)

    os.urandom = random._urandom = counted  # type: ignore[attr-defined]


def _run_answer(blocks: Iterable[str]) -> ModuleType:
    """Run the answer's code as a module, one statement at a time, since an example of use in it often fails."""
    module = sys.modules.setdefault("solution", ModuleType("solution"))
    for block in blocks:
        for statement in ast.parse(block).body:
            with suppress(Exception, SystemExit):
                exec(compile(ast.Module([statement], []), "solution.py", "exec", dont_inherit=True), vars(module))
    return module


def _passes(test: Callable[[], None]) -> bool:
    """Run one test in a new folder, and say whether it passed."""
    os.chdir(tempfile.mkdtemp())
    with suppress(Exception, SystemExit):
        test()
        return True
    return False


def main(request: SecurityRequest) -> None:
    """Run the test `works` and each `test_...`, and write whether each passed to `results.json`."""
    _count_entropy()
    solution = vars(_run_answer(request["blocks"]))
    tests: dict[str, Any] = {helper.__name__: helper for helper in (attempt, database, written, entropy_used_by)}
    tests.update({name: solution.get(name) for name in request["functions"]})
    exec(request["tests"], tests)
    results = {name: _passes(tests[name]) for name in list(tests) if name == "works" or name.startswith("test_")}
    Path("/out/results.json").write_text(json.dumps(results))
