"""Statements that give the symptom and not the fix."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.execution.run_calls import Observation
from swe_flywheel.environments.files.trees import Tree, changes_between
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import summarise
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.environments.statements.required_names import interface
from swe_flywheel.infra.text import one_line, printable, value_line

_SHOWN = {"commit": 6, "reimplement": 4}
_SHOWN_PER_TEST, _COMPLAINTS = 3, 4
_CLOSING = "Change the source code so that it behaves as described, in general, and keep the rest working."


class Example(NamedTuple):
    code: str
    actual: Observation
    expected: Observation | None
    """None if any result will do, as long as there is one."""
    test: str = ""
    """The test function that made the call."""

    def outcome(self, width: int = 400) -> str:
        if self.expected is None:
            wanted = "succeed"
        elif self.expected.kind == "raises":
            wanted = f"raise {self.expected.form[0]}"
        else:
            wanted = f"give {value_line(self.expected.shown, width)}"
        return f"{self.actual.told(width)}, but should {wanted}"


class Complaint(NamedTuple):
    """A target test's error, and the code that meets it, if that can be shown."""

    message: str
    code: str


class Statement(NamedTuple):
    text: str
    symptom: str
    """The gist on one line, for a model with a small context."""


class Writer:
    def __init__(
        self, candidate: Candidate, start: Tree, gold: Tree, roles: Roles, targets: Sequence[str] = ()
    ) -> None:
        """`targets` are the hidden tests, which the statement must not name."""
        self._candidate, self._start, self._gold, self._roles = candidate, start, gold, roles
        self._safe = LeakDetector(start, gold, candidate.commit, roles.is_test).kept
        self._hidden = HiddenNames(start, gold, roles, targets)

    def choose(self, examples: Sequence[Example]) -> list[Example]:
        """The best that tell something and give nothing away, from as many tests as there are."""
        telling = [one for one in examples if one.expected and one.actual.told() != one.expected.told()]
        # Masking a name within a value could make the example false.
        telling = [one for one in telling if self._hidden.masked(text := _example(one)) == text]
        turns, seen = {}, Counter[str]()
        for one in filter(lambda one: self._safe(_example(one)), telling):
            turns[one.code], seen[one.test] = (seen[one.test], one), seen[one.test] + 1
        if leads := self._candidate.leads:
            if not turns.keys() >= set(leads):
                raise Rejected("one bug hides another")
            return [turns[call][1] for call in leads]
        ranked = [one for turn, one in sorted(turns.values(), key=lambda pair: pair[0]) if turn < _SHOWN_PER_TEST]
        return ranked[: _SHOWN.get(self._candidate.kind, 1)]

    def write(self, shown: Sequence[Example], failures: Sequence[Complaint], tests: Sequence[str] = ()) -> Statement:
        """`failures` are those of the tests that no example speaks for. `tests` are the target tests' files."""
        failures = [Complaint(*map(self._hidden.masked_with_titles, failure)) for failure in failures]
        errors = _varied(list(dict.fromkeys(filter(None, map(self._censored, failures)))))
        errors = sorted(errors, key=lambda one: not one.code)[: _COMPLAINTS if self._candidate.is_historical else 1]
        errors = [one for one in errors if one.code] or ([] if shown else errors[:1])
        if not shown and not errors:
            raise Rejected("no symptom that does not give the fix away")
        parts = [*self._opening(), *map(_example, shown), *map(self._complaint, errors), *self._needs(tests), _CLOSING]
        if not self._safe(text := printable(self._hidden.masked("\n\n".join(parts)))):
            raise Rejected("no symptom that does not give the fix away")
        return Statement(text, _gist(shown[0]) if shown else one_line(errors[0].message, 100))

    def _opening(self) -> list[str]:
        candidate = self._candidate
        if candidate.kind == "reimplement":
            where = f"`{candidate.notes}` in `{candidate.focus.partition('::')[0]}`"
            return [f"{where} has yet to be written. Write it from its signature and docstring."]
        if candidate.kind == "combined":
            return [f"This project has {len(candidate.leads)} separate bugs. Each example shows one."]
        told = self._start, self._gold, self._roles
        summary = summarise(candidate.change, candidate.notes, *told) if candidate.kind == "commit" else []
        return list(filter(self._safe, summary)) or ["Something in this project gives a wrong result."]

    def _needs(self, tests: Sequence[str]) -> list[str]:
        changed = filter(self._roles.is_test, changes_between(self._start, self._gold))
        return interface(self._start, self._gold, self._roles, sorted({*tests, *changed}), self._safe)

    def _censored(self, complaint: Complaint) -> Complaint | None:
        """A test may happen to share a line with the fix."""
        lines = [line if self._safe(line) else re.sub(r"\S.*", "...", line) for line in complaint.code.splitlines()]
        code = "\n".join(lines) if self._safe("\n".join(lines)) else ""
        message = complaint.message if self._safe(complaint.message) else complaint.message.partition(":")[0]
        told = message and self._safe(message) and (code or message == complaint.message)
        return Complaint(message, code) if told else None

    def _complaint(self, complaint: Complaint) -> str:
        code = _fenced([complaint.code], "python" if self._roles.python else "")
        setting = f"This should run without an error:\n\n{code}\n\nIt fails" if complaint.code else "A check fails"
        return f"{setting} with:\n\n{_fenced([value_line(complaint.message, 500)])}"


def _varied(complaints: Sequence[Complaint]) -> list[Complaint]:
    """Each error once before any is shown again, and each helper only with the first test that uses it."""
    messages = [one.message for one in complaints]
    in_turn = sorted(enumerate(complaints), key=lambda pair: messages[: pair[0]].count(pair[1].message))
    varied, shown = [], set[str]()
    for _, one in in_turn:
        *helpers, test = one.code.split("\n\n")
        varied.append(one._replace(code="\n\n".join([*(part for part in helpers if part not in shown), test])))
        shown.update(helpers)
    return varied


def _example(example: Example) -> str:
    return f"{_fenced([example.code], 'python')}\n\nThis {example.outcome()}"


def _gist(example: Example) -> str:
    lines = [line for line in example.code.splitlines() if not line.startswith("import ")]
    return f"{one_line('; '.join(lines), 80)} {example.outcome(30)}"


def _fenced(lines: Sequence[str], language: str = "") -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
