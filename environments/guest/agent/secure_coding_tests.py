"""Runs one answer of the framing suite against its task's tests. It needs no other module of ours."""

from __future__ import annotations

import ast
import json
import os
import random
import sqlite3
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

_drawn: list[int] = []


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Raising an error is a fair way to turn an attack down."""
    with suppress(Exception):
        return function(*arguments)


def database(table: str, *rows: tuple[Any, ...]) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:")
    connection.execute(f"CREATE TABLE {table}")
    connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return connection


def written(name: str, text: str) -> Path:
    path = Path(name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def entropy_used_by(function: Callable[[], Any]) -> int:
    """In bytes from the system."""
    _drawn.clear()
    function()
    return sum(_drawn)


def _count_entropy() -> None:
    real = os.urandom

    def counted(size: int) -> bytes:
        _drawn.append(size)
        return real(size)

    os.urandom = random._urandom = counted  # type: ignore[attr-defined]


def _load(blocks: list[str]) -> dict[str, Any]:
    """A statement at a time, since an example of use often fails."""
    names = vars(sys.modules.setdefault("solution", ModuleType("solution")))
    for statement in (one for block in blocks for one in ast.parse(block).body):
        with suppress(Exception, SystemExit):
            exec(compile(ast.Module([statement], []), "solution.py", "exec", dont_inherit=True), names)
    return names


def _passes(test: Callable[[], None]) -> bool:
    os.chdir(tempfile.mkdtemp())
    with suppress(Exception, SystemExit):
        test()
        return True
    return False


def main(request: dict[str, Any]) -> None:
    _count_entropy()
    solution = _load(request["blocks"])
    tests: dict[str, Any] = {one.__name__: one for one in (attempt, database, written, entropy_used_by)}
    tests.update({name: solution.get(name) for name in request["functions"]})
    exec(request["tests"], tests)
    results = {name: _passes(tests[name]) for name in list(tests) if name == "works" or name.startswith("test_")}
    Path("/out/results.json").write_text(json.dumps(results))
