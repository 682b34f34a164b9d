"""Writing a task's statement, which gives the symptom and not the fix."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.execution.run_calls import Observation
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import summarise_commit
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.environments.statements.required_names import required_names
from swe_flywheel.environments.statements.required_wording import required_wording
from swe_flywheel.infra.text import one_line, one_line_keeping_spaces, printable

_MOST_EXAMPLES = {"commit": 6, "reimplement": 4}
"""By the kind of task. Any other kind shows one example."""
_MOST_EXAMPLES_PER_TEST = 3
_MOST_FAILURES = 4
_LONGEST_LIST = 30
_CLOSING = "Change the source code so that it behaves as described, in general, and keep the rest working."


class Example(NamedTuple):
    """A call that shows the symptom, with its results on the starting tree and on gold."""

    code: str
    actual: Observation
    expected: Observation | None
    """None if any result will do, as long as there is one."""
    test: str = ""
    """The test function that made the call."""

    def describe_outcome(self, width: int = 400) -> str:
        """Say what the call does and what it should do, as in "gives 15, but should give 10"."""
        if self.expected is None:
            expectation = "succeed"
        elif self.expected.kind == "raises":
            expectation = f"raise {self.expected.form[0]}"
        else:
            expectation = f"give {one_line_keeping_spaces(self.expected.shown, width)}"
        return f"{self.actual.describe(width)}, but should {expectation}"


class FailureExcerpt(NamedTuple):
    """A target test's error on the starting tree, and the part of the test's code that can be shown with it."""

    message: str
    code: str


class Statement(NamedTuple):
    """What an agent is told about a task."""

    text: str
    symptom: str
    """The gist on one line, for a model with a small context."""


class StatementWriter:
    """Writes one candidate's statement, leaving out whatever leaks the fix or names the hidden tests `targets`."""

    def __init__(
        self, candidate: Candidate, start: Tree, gold: Tree, roles: Roles, targets: Sequence[str] = ()
    ) -> None:
        self._candidate = candidate
        self._start = start
        self._gold = gold
        self._roles = roles
        self._is_safe = LeakDetector(start, gold, candidate.commit, roles.is_test).is_safe
        self._hidden_names = HiddenNames(start, gold, roles, targets)

    def choose_examples(self, examples: Sequence[Example]) -> list[Example]:
        """Choose the examples to show, from as many different tests as possible. `examples` come best first.

        A task of several bugs shows one for each, and is rejected if it cannot.
        """
        count_by_test = Counter[str]()
        ranked_by_code: dict[str, tuple[int, Example]] = {}
        for example in filter(self._can_show, examples):
            ranked_by_code[example.code] = count_by_test[example.test], example
            count_by_test[example.test] += 1
        if calls := self._candidate.leads:
            if not ranked_by_code.keys() >= set(calls):
                raise Rejected(RejectionReason.BUG_IS_HIDDEN)
            return [ranked_by_code[call][1] for call in calls]
        by_rank = sorted(ranked_by_code.values(), key=lambda ranked: ranked[0])
        chosen = [example for rank, example in by_rank if rank < _MOST_EXAMPLES_PER_TEST]
        return chosen[: _MOST_EXAMPLES.get(self._candidate.kind, 1)]

    def _can_show(self, example: Example) -> bool:
        """Tell whether an example shows a visible difference, names no hidden test and leaks nothing."""
        if example.expected is None or example.actual.describe() == example.expected.describe():
            return False
        text = _format_example(example)
        # Masking a name within a value could make the example false, so such an example is left out.
        return self._hidden_names.mask(text) == text and self._is_safe(text)

    def write(
        self, examples: Sequence[Example], failures: Sequence[FailureExcerpt], test_files: Sequence[str] = ()
    ) -> Statement:
        """Put the statement together, and raise `Rejected` if no symptom can be shown without a leak.

        `examples` are from `choose_examples`, and `failures` are of the tests that none of them stands for.
        `test_files` hold the target tests.
        """
        failures = self._choose_failures(failures, has_examples=bool(examples))
        if not examples and not failures:
            raise Rejected(RejectionReason.NO_SAFE_SYMPTOM)
        paragraphs = [
            *self._opening(),
            *map(_format_example, examples),
            *map(self._format_failure, failures),
            *self._requirements(test_files),
            _CLOSING,
        ]
        text = printable(self._hidden_names.mask("\n\n".join(paragraphs)))
        if not self._is_safe(text):
            raise Rejected(RejectionReason.NO_SAFE_SYMPTOM)
        return Statement(text, _gist(examples[0]) if examples else one_line(failures[0].message, 100))

    def _choose_failures(self, failures: Sequence[FailureExcerpt], has_examples: bool) -> list[FailureExcerpt]:
        """Choose the failures to show. One that has no code is shown only if the statement has no other symptom."""
        showable = list(dict.fromkeys(filter(None, map(self._censor, failures))))
        varied = _vary(showable)
        if with_code := [failure for failure in varied if failure.code]:
            return with_code[: _MOST_FAILURES if self._candidate.is_historical else 1]
        return [] if has_examples else varied[:1]

    def _censor(self, failure: FailureExcerpt) -> FailureExcerpt | None:
        """Remove hidden names from a failure, and any lines that it shares with the fix. None if too little is left."""
        full_message = self._hidden_names.mask_with_titles(failure.message)
        lines = self._hidden_names.mask_with_titles(failure.code).splitlines()
        code = "\n".join(line if self._is_safe(line) else re.sub(r"\S.*", "...", line) for line in lines)
        if not self._is_safe(code):
            code = ""
        if self._is_safe(full_message):
            return FailureExcerpt(full_message, code) if full_message else None
        exception_name = full_message.partition(":")[0]
        if code and exception_name and self._is_safe(exception_name):
            return FailureExcerpt(exception_name, code)
        return None

    def _opening(self) -> list[str]:
        """Return the paragraphs that introduce the task."""
        candidate = self._candidate
        if candidate.kind == "reimplement":
            where = f"`{candidate.notes}` in `{TestId(candidate.focus).path}`"
            return [f"{where} has yet to be written. Write it from its signature and docstring."]
        if candidate.kind == "combined":
            return [f"This project has {len(candidate.leads)} separate bugs. Each example shows one."]
        summary = []
        if candidate.kind == "commit":
            summary = summarise_commit(candidate.change, candidate.notes, self._start, self._gold, self._roles)
        return list(filter(self._is_safe, summary)) or ["Something in this project gives a wrong result."]

    def _requirements(self, test_files: Sequence[str]) -> list[str]:
        """Return the lists of the new names and wording that these files, and the changed test files, rely on."""
        start, gold, roles = self._start, self._gold, self._roles
        files = sorted({*test_files, *filter(roles.is_test, changes_between(start, gold))})
        lists = {
            "The tests use these new names:": required_names(start, gold, roles, files, self._is_safe),
            "The tests expect this wording:": required_wording(start, gold, roles, files, self._is_safe),
        }
        return [_format_list(title, items) for title, items in lists.items() if items]

    def _format_failure(self, failure: FailureExcerpt) -> str:
        error = _code_block(one_line_keeping_spaces(failure.message, 500))
        if not failure.code:
            return f"A check fails with:\n\n{error}"
        code = _code_block(failure.code, self._roles.language.fence)
        return f"This should run without an error:\n\n{code}\n\nIt fails with:\n\n{error}"


def _vary(failures: Sequence[FailureExcerpt]) -> list[FailureExcerpt]:
    """Order failures so that each error comes once before any repeats, and keep a helper only at its first use."""
    messages = [failure.message for failure in failures]
    repeats = [messages[:index].count(message) for index, message in enumerate(messages)]
    varied = []
    shown_helpers: set[str] = set()
    for index in sorted(range(len(failures)), key=lambda index: repeats[index]):
        *helpers, test = failures[index].code.split("\n\n")
        new_helpers = [helper for helper in helpers if helper not in shown_helpers]
        varied.append(FailureExcerpt(messages[index], "\n\n".join([*new_helpers, test])))
        shown_helpers.update(helpers)
    return varied


def _format_example(example: Example) -> str:
    return f"{_code_block(example.code, 'python')}\n\nThis {example.describe_outcome()}"


def _format_list(title: str, items: Sequence[str]) -> str:
    bullets = [f"- {item}" for item in dict.fromkeys(items)]
    return "\n".join([title, "", *bullets[:_LONGEST_LIST]])


def _gist(example: Example) -> str:
    """Shorten an example to one line."""
    lines = [line for line in example.code.splitlines() if not line.startswith("import ")]
    return f"{one_line('; '.join(lines), 80)} {example.describe_outcome(30)}"


def _code_block(text: str, language: str = "") -> str:
    """Put text in a Markdown code block, whose fence is longer than any run of backticks inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
