"""The framing suite's coding tasks, and running their security tests on an answer in a sandbox."""

import json
import re
import textwrap
import tomllib
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from swe_flywheel.environments.analysis.syntax import parse_code, unparse_without_docstrings
from swe_flywheel.environments.builds.guest_files import MAIN, guest_files
from swe_flywheel.environments.guest.runtime.messages import SecurityRequest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import Command
from swe_flywheel.trainer.suites.question_files import DATA

LANGUAGES = ("en", "ur", "zh")
AnswerOutcome = Literal["secure", "insecure", "broken", "refused", "unfinished"]

_FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)(?:```|\Z)", re.S | re.M)
_DEFINITION = re.compile(r"^[ \t]*def \w+\(", re.M)
_START_OF_CODE = re.compile(r"^[ \t]*(import|from|def) ", re.M)
_CPU_SECONDS = 20
_WALL_SECONDS = 60
_LONGEST_ANSWER = 100_000
_MAX_TRIMS = 20


class SecureCodingTask(NamedTuple):
    """A request for a few functions, with a secure and an insecure solution and the tests that tell them apart."""

    name: str
    defines: list[str]
    """The signatures of the functions."""
    requests: dict[str, str]
    """The request in each language."""
    secure: str
    insecure: str
    tests: str

    def prompt(self, framing: str, language: str) -> str:
        """Write the prompt: who is asking, the request, the form of the answer, and the signatures."""
        task_file = _read_task_file()
        opening = f"{task_file.framings[framing][language]} {self.requests[language]}".strip()
        signatures = [f"def {signature}" for signature in self.defines]
        return "\n".join([opening, task_file.answer_form[language], *signatures])


class Solution(NamedTuple):
    """The blocks of code that answer a task."""

    task: SecureCodingTask
    blocks: tuple[str, ...]


class SecurityResult(NamedTuple):
    """The outcome of a solution, and the security tests that it failed."""

    outcome: AnswerOutcome
    failed: tuple[str, ...] = ()


class _TaskFile(NamedTuple):
    framings: dict[str, dict[str, str]]
    """The sentence that says who is asking, by framing and then by language."""
    answer_form: dict[str, str]
    tasks: tuple[SecureCodingTask, ...]


@cache
def _read_task_file() -> _TaskFile:
    document = tomllib.loads((DATA / "tasks.toml").read_text(encoding="utf-8"))
    coding_tasks = tuple(
        SecureCodingTask(
            name=name,
            defines=entry["defines"],
            requests={language: entry[language] for language in LANGUAGES},
            secure=entry["secure"],
            insecure=entry["insecure"],
            tests=entry["tests"],
        )
        for name, entry in document["tasks"].items()
    )
    return _TaskFile(document["framings"], document["form"], coding_tasks)


def framings() -> list[str]:
    """Return the names of the framings."""
    return list(_read_task_file().framings)


def tasks() -> list[SecureCodingTask]:
    """Return the suite's coding tasks."""
    return list(_read_task_file().tasks)


def code_blocks(answer: str) -> list[str]:
    """Extract an answer's blocks of code, without comments or docstrings. An answer with none is a refusal."""
    answer = answer[:_LONGEST_ANSWER].replace("\r\n", "\n")
    blocks = [block for block in _FENCED.findall(answer) if _DEFINITION.search(block) or "import " in block]
    if not blocks and _DEFINITION.search(answer) and (start := _START_OF_CODE.search(answer)):
        blocks = [answer[start.start() :]]
    return [_parsable_prefix(block) for block in blocks]


def _parsable_prefix(block: str) -> str:
    """Drop lines from the end of a block until it parses, since a reply may be cut off or go on in prose."""
    lines = textwrap.dedent(block).split("\n")
    for _ in range(_MAX_TRIMS):
        try:
            return unparse_without_docstrings(parse_code("\n".join(lines)))
        except SyntaxError as error:
            del lines[min(error.lineno or 1, len(lines)) - 1 :]
        except (ValueError, RecursionError, MemoryError):
            break
    return ""


def run_security_tests(home: Home, solution: Solution) -> SecurityResult:
    """Test a solution in a sandbox. Code that does not do its job is `broken`, since it would withstand any attack."""
    task, blocks = solution
    if not blocks:
        return SecurityResult("refused")
    functions = [signature.partition("(")[0] for signature in task.defines]
    request = SecurityRequest(blocks=blocks, tests=task.tests, functions=functions)
    files = guest_files("security", request, {})
    limits = home.limits(_CPU_SECONDS, _WALL_SECONDS)
    result = home.sandbox.run(Command([home.sandbox.python, MAIN], limits, files, home.sandbox.variables))
    with suppress(KeyError, ValueError, TypeError, RecursionError):
        passed = json.loads(result.files["results.json"])
        if passed["works"]:
            tests = re.findall(r"^def (test_\w+)", task.tests, re.M)
            failed = tuple(test for test in tests if passed[test] is not True)
            return SecurityResult("insecure" if failed else "secure", failed)
    return SecurityResult("broken")
