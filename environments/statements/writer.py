"""Writing a task's statement, which gives the symptom and not the fix."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.analysis.excerpts import added_lines
from swe_flywheel.environments.analysis.name_uses import NameUses
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import CommitSummary
from swe_flywheel.environments.statements.examples import Call, Example, code_block
from swe_flywheel.environments.statements.graded_tests import GradedTests
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.environments.statements.required_names import required_names
from swe_flywheel.environments.statements.required_wording import required_wording
from swe_flywheel.infra.text import one_line, printable

_MOST_CALLS = {"commit": 12, "reimplement": 4}
"""By the kind of task. Any other kind takes one. A commit's calls are only candidates for its examples."""
_MOST_CALLS_PER_TEST = 3
_CHECKS_FOR_TWO_EXAMPLES = 5
"""With fewer assertions than this, two examples would show half of them."""
_LONGEST_PAIR = 1500
_LONGEST_ERROR = 400
_LONGEST_LIST = 30
_CUT_VALUE = re.compile(r"\S\.\.\.|\.\.\.\S|\.\.\.$|\[\d+ chars\]")
_CHECK = re.compile(r"(?i)(?<![\w'\"])(assert|expect|require\.|t\.(is|equal|deepEqual))[\w.!]*(\(| [^=]).*")
_PRIVATE_NAME = re.compile(r"(?<!\w)_[a-zA-Z]\w*|(?<=\.)__\w+")
_EXPECTS_AN_ERROR = re.compile(r"[rR]aises\w*\(|but should raise")
_CLOSING = "Change the source code so that it behaves as described, in general, and keep the rest working."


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

    def can_show(self, text: str) -> bool:
        """Tell whether an example can be shown as it is. Masking a name or a character in it could make it false."""
        return printable(self._hidden_names.mask(text)) == text and self._is_safe(text)

    def choose_calls(self, calls: Sequence[Call]) -> list[Call]:
        """Choose recorded calls to show, from as many different tests as possible. `calls` come best first.

        A task of several bugs shows one for each, and is rejected if it cannot.
        """
        count_by_test = Counter[str]()
        ranked_by_code: dict[str, tuple[int, Call]] = {}
        for call in calls:
            if call.shows_a_difference() and self.can_show(call.as_example().passage):
                ranked_by_code[call.code] = count_by_test[call.test], call
                count_by_test[call.test] += 1
        if leads := self._candidate.leads:
            if not ranked_by_code.keys() >= set(leads):
                raise Rejected(RejectionReason.BUG_IS_HIDDEN)
            return [ranked_by_code[lead][1] for lead in leads]
        by_rank = sorted(ranked_by_code.values(), key=lambda ranked: ranked[0])
        chosen = [call for rank, call in by_rank if rank < _MOST_CALLS_PER_TEST]
        return chosen[: _MOST_CALLS.get(self._candidate.kind, 1)]

    def choose_examples(self, examples: Sequence[Example], tests: GradedTests) -> list[Example]:
        """Choose the plainest example, and for a commit perhaps one that adds the most to it.

        A second is shown only if most of what the tests check still stays unseen.
        """
        ranked = sorted(examples, key=_rank)
        if not ranked or not self._candidate.is_historical or tests.count_checks() < _CHECKS_FOR_TWO_EXAMPLES:
            return ranked[:1]
        first = ranked[0]

        def novelty(example: Example) -> int:
            return len(_names_called(example.code) - _names_called(first.code))

        others = [example for example in ranked if novelty(example) and len(first.code + example.code) <= _LONGEST_PAIR]
        return [first, max(others, key=novelty)] if others else [first]

    def write(
        self, examples: Sequence[Example], errors: Sequence[str], tests: GradedTests, gist: str = ""
    ) -> Statement:
        """Put the statement together, and raise `Rejected` if no symptom can be shown without a leak.

        `errors` are those of the target tests without the fix. One of them is told if there is no example, and gives
        the symptom's line unless there is a `gist`.
        """
        told_errors = list(filter(None, map(self._censor, errors)))
        if not examples and not told_errors:
            raise Rejected(RejectionReason.NO_SAFE_SYMPTOM)
        symptom = [example.passage for example in examples] or self._failure_in_words(told_errors, tests)
        paragraphs = [*self._opening(tests), *symptom]
        if self._candidate.is_historical:
            paragraphs += self._other_cases(tests, said="\n".join(paragraphs))
        paragraphs += [*self._requirements(tests, "\n".join(errors)), _CLOSING]
        text = printable(self._hidden_names.mask("\n\n".join(paragraphs)))
        if not self._is_safe(text):
            raise Rejected(RejectionReason.NO_SAFE_SYMPTOM)
        return Statement(
            text, gist or one_line(next(iter(told_errors), symptom[0].rpartition("It fails with")[2]), 100)
        )

    def _censor(self, error: str) -> str:
        """Remove hidden names from a test's error. Return nothing if it shares a line with the fix."""
        masked = self._hidden_names.mask_with_titles(error).strip()
        return masked if self._is_safe(masked) else ""

    def _opening(self, tests: GradedTests) -> list[str]:
        """Return the paragraphs that introduce the task."""
        candidate = self._candidate
        if candidate.kind == "reimplement":
            where = f"`{candidate.notes}` in `{TestId(candidate.focus).path}`"
            return [f"{where} has yet to be written. Write it from its signature and docstring."]
        if candidate.kind == "combined":
            return [f"This project has {len(candidate.leads)} separate bugs. Each example shows one."]
        paragraphs = []
        if candidate.is_historical:
            summary = CommitSummary(self._start, self._gold, self._roles, self._is_safe)
            paragraphs = summary.opening(candidate.change, candidate.notes, tests.names())
            if documented := summary.documented(said=" ".join(paragraphs)):
                paragraphs.append(f"The manual is to say: {documented}")
            if behaviours := summary.behaviours(tests.docstrings()):
                paragraphs.append(_format_list("The expected behaviour:", behaviours))
        return list(filter(self._is_safe, paragraphs)) or ["Something in this project gives a wrong result."]

    def _failure_in_words(self, errors: Sequence[str], tests: GradedTests) -> list[str]:
        """Tell the most complete of the errors. For a language that we do not parse, quote one assertion too."""
        error = max(map(_whole_lines, errors), key=lambda lines: ":" in lines or " " in lines)
        paragraphs = [f"A check fails with:\n\n{code_block(error)}"]
        if not self._roles.language.can_parse:
            lines = (line for path in sorted(tests.files) for line in added_lines(self._start, self._gold, path))
            checks = map(self._hidden_names.mask_with_titles, filter(None, map(_assertion_in, lines)))
            if check := next((line for line in checks if self._is_safe(line) and "`" not in line), None):
                paragraphs.append(f"For example, `{check}` should hold.")
        return paragraphs

    def _other_cases(self, tests: GradedTests, said: str) -> list[str]:
        """Name the functions, exceptions and warnings that the tests are about, if what was `said` has not."""
        words = set(re.findall(r"\w+", said))
        functions = [name for name in tests.changed_functions_called() if name not in words]
        events = [name for name in tests.expected_events() if name not in words]
        sentences = []
        if functions:
            sentences.append(f"This also concerns {_join_names(functions, 'and')}.")
        if events:
            sentences.append(f"Some cases should end in {_join_names(events, 'or')}.")
        return list(filter(self._is_safe, filter(None, [" ".join(sentences)])))

    def _requirements(self, tests: GradedTests, errors: str) -> list[str]:
        """Return the lists of the new names and wording that the target tests rely on."""
        start, gold, roles = self._start, self._gold, self._roles
        lists = {
            "The tests use these new names:": required_names(start, gold, roles, tests.files, errors, self._is_safe),
            "The tests expect this wording:": required_wording(start, gold, roles, tests.files, self._is_safe),
        }
        return [_format_list(title, items) for title, items in lists.items() if items]


def gist_of(call: Call) -> str:
    """Shorten a call and its outcome to one line."""
    lines = [line for line in call.code.splitlines() if not line.startswith("import ")]
    return f"{one_line('; '.join(lines), 80)} {call.describe_outcome(30)}"


def _assertion_in(line: str) -> str:
    """Return the assertion in a line of any language, without the brackets around it, if all of it is on that line."""
    found = _CHECK.search(line)
    if not found:
        return ""
    depth = 0
    for index, character in enumerate(found[0]):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return found[0][:index].rstrip("; ")
    return "" if depth else found[0].rstrip("; ")


def _whole_lines(error: str) -> str:
    """Cut an error before its first line that has a shortened value or does not fit, or else down to its class."""
    kept: list[str] = []
    for line in filter(str.strip, error.splitlines()):
        if _CUT_VALUE.search(line) or len("\n".join([*kept, line])) > _LONGEST_ERROR:
            break
        kept.append(line)
    return "\n".join(kept).strip() or error.split()[0].rstrip(":")


def _rank(example: Example) -> tuple[int, bool, int]:
    """Rank an example by how much it is like a user's code: it has no private names, shows a result, and is short."""
    private_names = set(_PRIVATE_NAME.findall(example.code))
    return len(private_names), bool(_EXPECTS_AN_ERROR.search(example.passage)), len(example.code)


def _names_called(code: str) -> set[str]:
    """Return the attributes, functions and keywords that some code uses."""
    uses = NameUses([code.encode()])
    return {*uses.attributes, *uses.keywords, *uses.most_arguments}


def _join_names(names: Sequence[str], conjunction: str) -> str:
    *others, last = [f"`{name}`" for name in names[:_LONGEST_LIST]]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _format_list(title: str, items: Sequence[str]) -> str:
    bullets = [f"- {item}" for item in dict.fromkeys(items)]
    return "\n".join([title, "", *bullets[:_LONGEST_LIST]])
