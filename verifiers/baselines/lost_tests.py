"""Listing the tests that guard nothing, each with its cause, so that the user can mend what keeps them out."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from typing_extensions import TypedDict

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.requirements.missing_modules import missing_module_advice
from swe_flywheel.environments.roles.pytest_discovery import (
    USUAL_TEST_PATTERNS,
    configured_test_patterns,
    holds_tests,
    matches_test_pattern,
)
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.project_command import mentions_doctests
from swe_flywheel.environments.runners.results import Outcome, SuiteRun
from swe_flywheel.environments.sources.submodules import missing_submodules
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.records import Baseline

_LONGEST_MESSAGE = 200
_DOCTEST_PROMPT = re.compile(rb"^[ \t]*>>> ", re.M)
_SKIP_PREFIX = "Skipped: "
"""How pytest starts the message of a skipped test, and not that of an expected failure."""


class LostTest(TypedDict):
    """A test, file or option that guards nothing, and why."""

    test: str
    cause: str


def find_lost_tests(
    roles: Roles,
    gold: Tree,
    run: SuiteRun,
    passing: Collection[str],
    dropped: Mapping[str, str],
    is_whole_suite: bool = True,
) -> dict[str, str]:
    """Return the cause for each test, file or option of gold that adds nothing to the tests `passing`.

    `run` is gold's first, and `dropped` says why some tests that passed in it were not kept. A test that is outside the
    run's scope is not lost, since the audit runs it.
    """
    lost = dict.fromkeys(missing_submodules(gold), "the submodule is missing, and so are the tests or cases in it")
    report = run.report
    if report is None:
        return lost
    lost |= {name: _explain("it cannot be loaded", error) for name, error in report.uncollected.items()}
    lost |= {name: _explain("it is not run", cause) for name, cause in report.passed_over.items()}
    for test, outcome in report.tests.items():
        if test not in passing:
            lost[test] = dropped.get(test) or _cause_of(outcome, was_stopped=test in report.stopped)
    if not is_whole_suite:
        return lost
    reported = {TestId(name).path for name in (*report.tests, *lost)}
    reported_folders = tuple(f"{path}/" for path in reported)
    for path in _files_with_tests(roles, gold, surveyed={*report.doctests, *report.readers}):
        if path not in reported and not path.startswith(reported_folders):
            lost[path] = "it is not run: the project's testpaths, options or conftest.py leave it out"
    return lost


def load_lost_tests(blobs: Blobs, baselines: Iterable[Baseline]) -> list[LostTest]:
    """Load the lost tests of these baselines, sorted. Each comes once, with the cause in the first that lost it."""
    causes: dict[str, str] = {}
    for blob in dict.fromkeys(baseline.lost for baseline in baselines):
        if blob:
            causes = blobs.get_json(blob) | causes
    return [{"test": test, "cause": cause} for test, cause in sorted(causes.items())]


def _cause_of(outcome: Outcome, was_stopped: bool) -> str:
    """Say why a test with this outcome in gold's first run is not required."""
    if was_stopped:
        return "it is too slow; see sandbox.suite_seconds"
    if outcome.status == "passed":
        return "gold passes it only at times"
    if outcome.status == "failed":
        return _explain("it fails with gold", outcome.message)
    if outcome.status == "skipped" and outcome.message.startswith(_SKIP_PREFIX):
        return _explain("it is skipped", outcome.message.removeprefix(_SKIP_PREFIX))
    return _explain("it is skipped, or expected to fail", outcome.message)


def _explain(summary: str, error: str) -> str:
    """Follow a summary with the error itself, and with advice on the recipe if a module is missing."""
    explanation = f"{summary}: {one_line(error, _LONGEST_MESSAGE)}".rstrip(": ")
    advice = missing_module_advice(error)
    return f"{explanation} {advice}" if advice else explanation


def _files_with_tests(roles: Roles, gold: Tree, surveyed: Collection[str]) -> Iterator[str]:
    """Yield the files that hold tests by the look of them.

    If the project runs doctests, that includes the files with examples that the run did not report as `surveyed`.
    """
    if not roles.language.can_parse:
        return
    patterns = [*USUAL_TEST_PATTERNS, *configured_test_patterns(gold)]
    runs_doctests = mentions_doctests(gold)
    for path, file in gold.items():
        is_test_module = roles.is_test(path) and matches_test_pattern(path, patterns) and holds_tests(file.data)
        may_hold_doctests = runs_doctests and path not in surveyed and path.endswith((".py", ".md", ".rst"))
        if is_test_module or (may_hold_doctests and _DOCTEST_PROMPT.search(file.data)):
            yield path
