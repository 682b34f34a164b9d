"""The tests that guard nothing, each with its cause, so that none is lost in silence."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from typing_extensions import TypedDict

from swe_flywheel.environments.execution.run_tests import Outcome, SuiteRun
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.requirements.missing_modules import advice_for
from swe_flywheel.environments.roles.path_kinds import USUAL_NAMES, configured_names, holds_tests, is_named
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.project_command import mentions_doctests
from swe_flywheel.environments.sources.submodules import missing_submodules
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.records import Baseline

_LONGEST_MESSAGE = 200
_EXAMPLE = re.compile(rb"^[ \t]*>>> ", re.M)


class LostTest(TypedDict):
    """A test, file or option that guards nothing, and why."""

    test: str
    cause: str


def find_lost(
    roles: Roles, gold: Tree, run: SuiteRun, passing: Collection[str], dropped: Mapping[str, str]
) -> dict[str, str]:
    """By test, file or option. `run` is gold's first, and `dropped` says why tests that passed in it are not kept."""
    lost = dict.fromkeys(missing_submodules(gold), "the submodule is missing, and so are the tests or cases in it")
    if not (report := run.report):
        return lost
    lost |= {name: with_advice("it cannot be loaded", error) for name, error in report.uncollected.items()}
    lost |= {name: with_advice("it is not run", cause) for name, cause in report.passed_over.items()}
    for test, outcome in report.tests.items():
        if test not in passing:
            lost[test] = dropped.get(test) or _cause(outcome, test in report.stopped)
    told = {name.partition("::")[0] for name in (*report.tests, *lost)}
    unseen = (
        path
        for path in _test_files(roles, gold, {*report.doctests, *report.readers})
        if path not in told and not path.startswith(_folders(told))
    )
    return lost | dict.fromkeys(unseen, "it is not run: the project's testpaths, options or conftest.py leave it out")


def with_advice(what: str, error: str) -> str:
    return " ".join(filter(None, [f"{what}: {one_line(error, _LONGEST_MESSAGE)}".rstrip(": "), advice_for(error)]))


def lost_of(blobs: Blobs, baselines: Iterable[Baseline]) -> list[LostTest]:
    """What these baselines have lost, each test once."""
    names = dict.fromkeys(baseline.lost for baseline in baselines)
    causes = {test: cause for name in reversed(names) if name for test, cause in blobs.get_json(name).items()}
    return [{"test": test, "cause": cause} for test, cause in sorted(causes.items())]


def _cause(outcome: Outcome, stopped: bool) -> str:
    if stopped:
        return "it is too slow; see sandbox.suite_seconds"
    if outcome.status == "passed":
        return "gold passes it only at times"
    if outcome.status == "skipped" and outcome.message.startswith("Skipped: "):
        return with_advice("it is skipped", outcome.message.removeprefix("Skipped: "))
    return with_advice(
        "it fails with gold" if outcome.status == "failed" else "it is skipped, or expected to fail", outcome.message
    )


def _test_files(roles: Roles, gold: Tree, surveyed: Collection[str]) -> Iterator[str]:
    patterns = [*USUAL_NAMES, *configured_names(gold)]
    has_doctests = mentions_doctests(gold)
    for path, file in gold.items() if roles.python else ():
        if (roles.is_test(path) and is_named(path, patterns) and holds_tests(file.data)) or (
            has_doctests
            and _EXAMPLE.search(file.data)
            and path not in surveyed
            and path.endswith((".py", ".md", ".rst"))
        ):
            yield path


def _folders(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{name}/" for name in names)
