"""The calls that one test made, as steps from which a short, self-contained snippet can be cut."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..calls.canonical import public_attributes
from .value_source import is_plain

_VARIABLE = re.compile(r"\bflywheel_step_(\d+)\b")
_MAX_STEPS, _MAX_SNIPPET_STEPS, _MAX_SNIPPET_LENGTH = 60, 10, 4000
_SEARCH_DEPTH, _SEARCH_SIZE = 7, 1500


class RecordedStep(NamedTuple):
    expression: str
    prelude: set[str]
    result: object


class Script:
    def __init__(self) -> None:
        self._steps: list[RecordedStep] = []
        self.calls: dict[str, str] = {}
        """The role of each snippet."""

    @property
    def full(self) -> bool:
        return len(self.calls) >= _MAX_STEPS or len(self._steps) >= _MAX_STEPS

    def add(self, step: RecordedStep) -> None:
        self._steps.append(step)

    def returned(self, value: object) -> str | None:
        """The variable of the latest step that gave this very object."""
        steps = reversed(list(enumerate(self._steps)))
        return next((f"flywheel_step_{index}" for index, step in steps if step.result is value), None)

    def origin(self, value: object) -> str | None:
        """The same, or else a way to the object through the items and public attributes of a result."""
        queue = deque((f"flywheel_step_{index}", step.result, 0) for index, step in enumerate(self._steps))
        seen: set[int] = set()
        while queue and len(seen) < _SEARCH_SIZE:
            path, found, depth = queue.popleft()
            if found is value:
                return path
            if id(found) not in seen and depth < _SEARCH_DEPTH:
                seen.add(id(found))
                queue.extend((path + way, part, depth + 1) for way, part in _parts(found))
        return None

    def keep(self, expression: str, prelude: set[str], role: str) -> None:
        """Cut the snippet that ends in `expression`."""
        end = len(self._steps)
        if alone := _VARIABLE.fullmatch(expression):
            index = int(alone[1])
            if is_plain(self._steps[index].result):
                end, (expression, prelude, _) = index, self._steps[index]
        needed = self._needed(expression, end)
        names = {index: f"v{number}" for number, index in enumerate(needed)}
        prelude = prelude.union(*(self._steps[index].prelude for index in needed))
        lines = sorted(prelude, key=lambda line: (not line.startswith("import "), line))
        lines += [f"flywheel_step_{index} = {self._steps[index].expression}" for index in needed]
        code = _VARIABLE.sub(lambda match: names[int(match[1])], "\n".join([*lines, expression]))
        fits = len(needed) <= _MAX_SNIPPET_STEPS and len(code) <= _MAX_SNIPPET_LENGTH
        if fits and self.calls.get(code, "made") == "made":
            self.calls[code] = role

    def _needed(self, expression: str, end: int) -> list[int]:
        """The steps that made the variables in `expression`, and those that may have changed them since."""
        uses = [_variables(step.expression) for step in self._steps[:end]]
        needed = _variables(expression)
        while True:
            changers = {index for index, used in enumerate(uses) if used & needed}
            grown = needed.union(changers, *(uses[index] for index in needed))
            if grown == needed:
                return sorted(needed)
            needed = grown


def uses_a_step(expression: str) -> bool:
    return bool(_variables(expression))


def _variables(expression: str) -> set[int]:
    return set(map(int, _VARIABLE.findall(expression)))


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if type(value) in (list, tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value[:100]))
    elif type(value) is dict:
        yield from ((f"[{key!r}]", item) for key, item in list(value.items())[:100] if type(key) in (str, int))
    elif not is_plain(value) and not callable(value):
        yield from ((f".{name}", part) for name, part in public_attributes(value).items())
