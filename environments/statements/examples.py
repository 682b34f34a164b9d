"""A statement's examples: how each is worded from what it did when it ran, and how to find them in the text again.

An example is a *call*, whose last line has a value to compare, or a *script*, which has to run without an error.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from swe_flywheel.environments.analysis.syntax import parse
from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.execution.run_examples import ScriptResult
from swe_flywheel.infra.text import one_line_keeping_spaces

_LONGEST_VALUE = 400
"""An observation's value is cut at this length."""
_FITS_A_SENTENCE = re.compile(r"[^`\n]{,240}")
_SCRIPT_OPENING = "This should run without an error:"
_PASSAGE = re.compile(
    rf"^(?:{_SCRIPT_OPENING}\n\n)?(?P<fence>`{{3,}})python\n(?P<code>(?:(?!(?P=fence)).*\n)+)(?P=fence)\n\n"
    r"(?:This (?:gives|raises|hangs|crashes)\b.*, but should .+|It fails with (?:an? )?`.+"
    r"|It fails with:\n\n(?P<error_fence>`{3,})\n(?:(?!(?P=error_fence)).*\n)+(?P=error_fence))$",
    re.M,
)


class Call(NamedTuple):
    """A call that shows the symptom, with its results on the starting tree and on gold."""

    code: str
    actual: Observation
    expected: Observation | None
    """None if any result will do, as long as there is one."""
    test: str = ""
    """The test function that made the call."""

    def describe_outcome(self, width: int = _LONGEST_VALUE) -> str:
        """Say what the call does and what it should do, as in "gives 15, but should give 10"."""
        if self.expected is None:
            expectation = "succeed"
        elif self.expected.kind == "raises":
            expectation = f"raise {self.expected.form[0]}"
        else:
            expectation = f"give {one_line_keeping_spaces(self.expected.shown, width)}"
        return f"{self.actual.describe(width)}, but should {expectation}"

    def shows_a_difference(self) -> bool:
        """Tell whether its two results can be told whole, and then differ."""
        if self.expected is None or max(len(self.actual.shown), len(self.expected.shown)) >= _LONGEST_VALUE:
            return False
        return self.actual.describe() != self.expected.describe()

    def as_example(self) -> "Example":
        """Word the call for a statement."""
        return Example(self.code, f"{code_block(self.code, 'python')}\n\nThis {self.describe_outcome()}")


class Example(NamedTuple):
    """Code that runs on its own, and the passage of a statement that shows it and says what it does."""

    code: str
    passage: str

    def is_true(self, before: ScriptResult | None, after: ScriptResult | None) -> bool:
        """Tell whether the passage agrees with these runs of the code, without the fix and with it."""
        if before is None or after is None:
            return False
        call = Call(self.code, _as_observation(before), _as_observation(after))
        return self in script_examples(self.code, before, after) or self == call.as_example()


def examples_in(statement: str) -> list[Example]:
    """Find the examples that a statement gives as run. The code in a linked or an imported issue is not among them."""
    return [Example(match["code"].removesuffix("\n"), match[0]) for match in _PASSAGE.finditer(statement)]


def script_examples(code: str, before: ScriptResult, after: ScriptResult) -> Iterator[Example]:
    """Yield the ways to word a script, the fullest first, if it fails before the fix and works after it."""
    if before.error and not after.error:
        for failure in _failures(before, after):
            yield Example(code, f"{_SCRIPT_OPENING}\n\n{code_block(code, 'python')}\n\n{failure}")


def _failures(before: ScriptResult, after: ScriptResult) -> Iterator[str]:
    """Yield sentences that say how a script fails, the fullest first."""
    if before.message.strip():
        yield f"It fails with:\n\n{code_block(f'{before.error}: {before.message.strip()}')}"
    elif before.error == "AssertionError":
        facts = [
            f"`{source}` is `{value}`"
            for source, value in before.values.items()
            if value != after.values.get(source)
            and not _is_literal(source)
            and _FITS_A_SENTENCE.fullmatch(source + value)
        ]
        if facts:
            yield f"It fails with an `AssertionError`, because {' and '.join(facts)}."
    yield f"It fails with `{before.error}`."


def _is_literal(source: str) -> bool:
    module = parse(source.encode(errors="replace"))
    return module is not None and not any(isinstance(node, ast.Name) for node in ast.walk(module))


def _as_observation(result: ScriptResult) -> Observation:
    """Read a run of a call as the sealed checks' observer would have reported it."""
    if result.error:
        shown = ": ".join(filter(None, (result.error, result.message)))
        return Observation(kind="raises", form=[result.error], shown=shown)
    return Observation(kind="returns", shown="".join(result.values.values()))


def code_block(text: str, language: str = "") -> str:
    """Put text in a Markdown code block, whose fence is longer than any run of backticks inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
