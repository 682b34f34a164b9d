"""Keeps the calls that one test made as steps, and cuts short, self-contained snippets from them.

Until a snippet is cut, the result of step number N is written as the variable `flywheel_step_N`.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ..calls.canonical import public_attributes
from .value_source import is_plain

if TYPE_CHECKING:
    from .messages import CallRole

_STEP_VARIABLE = re.compile(r"\bflywheel_step_(\d+)\b")
_MAX_STEPS = 60
_MAX_SNIPPET_STEPS = 10
_MAX_SNIPPET_LENGTH = 4000
_SEARCH_DEPTH = 7
_SEARCH_SIZE = 1500
_SEARCHED_ITEMS = 100


class RecordedStep(NamedTuple):
    """One call into the project."""

    expression: str
    prelude: set[str]
    """The imports and helper definitions that the expression needs."""
    result: object


class CallSequence:
    """The steps of one test so far, and the snippets that were cut from them."""

    def __init__(self) -> None:
        self._steps: list[RecordedStep] = []
        self.snippets: dict[str, CallRole] = {}
        """The role of each snippet, by its code."""

    @property
    def is_full(self) -> bool:
        """Whether enough of this test is recorded."""
        return len(self.snippets) >= _MAX_STEPS or len(self._steps) >= _MAX_STEPS

    def add_step(self, step: RecordedStep) -> None:
        """Append a call that has returned, so that later ones can refer to its result."""
        self._steps.append(step)

    def variable_for(self, value: object) -> str | None:
        """Return the variable of the latest step that returned this very object, if one did."""
        indices = reversed(range(len(self._steps)))
        return next((_variable(index) for index in indices if self._steps[index].result is value), None)

    def expression_for(self, value: object) -> str | None:
        """Return the shortest way to this very object from a step's result, through items and public attributes."""
        queue = deque((_variable(index), step.result, 0) for index, step in enumerate(self._steps))
        visited: set[int] = set()
        while queue and len(visited) < _SEARCH_SIZE:
            expression, candidate, depth = queue.popleft()
            if candidate is value:
                return expression
            if id(candidate) not in visited and depth < _SEARCH_DEPTH:
                visited.add(id(candidate))
                queue.extend((expression + accessor, child, depth + 1) for accessor, child in _children(candidate))
        return None

    def cut_snippet(self, expression: str, prelude: set[str], role: CallRole) -> None:
        """Add a snippet that ends in `expression` and has the steps that it needs, unless that is too long.

        A snippet that exists already keeps its role, unless that is only `made`.
        """
        end = len(self._steps)
        variable = _STEP_VARIABLE.fullmatch(expression)
        if variable and is_plain(self._steps[int(variable[1])].result):
            # End with the call itself, and not with a variable that holds its result.
            end = int(variable[1])
            expression, prelude, _ = self._steps[end]
        needed = self._needed_steps(expression, end)
        prelude = prelude.union(*(self._steps[index].prelude for index in needed))
        lines = sorted(prelude, key=lambda line: (not line.startswith("import "), line))
        lines += [f"{_variable(index)} = {self._steps[index].expression}" for index in needed]
        short_names = {index: f"v{number}" for number, index in enumerate(needed)}
        code = _STEP_VARIABLE.sub(lambda match: short_names[int(match[1])], "\n".join([*lines, expression]))
        fits = len(needed) <= _MAX_SNIPPET_STEPS and len(code) <= _MAX_SNIPPET_LENGTH
        if fits and self.snippets.get(code, "made") == "made":
            self.snippets[code] = role

    def _needed_steps(self, expression: str, end: int) -> list[int]:
        """Return the steps before `end` that made the variables in `expression`, or may have changed them since."""
        inputs = [_steps_used_by(step.expression) for step in self._steps[:end]]
        needed = _steps_used_by(expression)
        while True:
            may_change_them = {index for index, used in enumerate(inputs) if used & needed}
            grown = needed.union(may_change_them, *(inputs[index] for index in needed))
            if grown == needed:
                return sorted(needed)
            needed = grown


def uses_a_step(expression: str) -> bool:
    """Tell whether an expression refers to the result of a recorded call."""
    return bool(_STEP_VARIABLE.search(expression))


def _variable(index: int) -> str:
    return f"flywheel_step_{index}"


def _steps_used_by(expression: str) -> set[int]:
    return set(map(int, _STEP_VARIABLE.findall(expression)))


def _children(value: Any) -> Iterator[tuple[str, object]]:
    """Yield a value's items or public attributes, each with the accessor that reaches it, such as `[0]` or `.name`."""
    if type(value) in (list, tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value[:_SEARCHED_ITEMS]))
    elif type(value) is dict:
        items = list(value.items())[:_SEARCHED_ITEMS]
        yield from ((f"[{key!r}]", item) for key, item in items if type(key) in (str, int))
    elif not is_plain(value) and not callable(value):
        yield from ((f".{name}", attribute) for name, attribute in public_attributes(value).items())
