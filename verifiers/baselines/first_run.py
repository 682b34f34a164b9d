"""What the first run of gold shows about a suite: which data files belong to the tests, and what the doctests are."""

import json
from typing import Any, NamedTuple

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import EXAMPLES_FILE
from swe_flywheel.environments.guest.runtime.messages import DoctestExamples
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.credentials import credentials_in
from swe_flywheel.environments.roles.data_roles import collapse_to_folders, find_test_data
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.protocol import Feature
from swe_flywheel.environments.runners.registry import supports
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.sandbox.protocol import File


class SuiteSurvey(NamedTuple):
    """The files and the doctest examples of a gold tree that belong to the verifier."""

    roles: Roles
    doctests: DoctestExamples | None
    """The examples that the verifier holds for the source's docstrings. None if the suite runs none."""

    def examples_file(self) -> bytes | None:
        """Serialise the doctest examples for the sandbox, if the suite runs any."""
        return None if self.doctests is None else json.dumps(self.doctests).encode()

    def with_examples(self, tree: Tree) -> Tree:
        """Add the file of doctest examples to a tree, so that they run in place of those in its docstrings."""
        examples = self.examples_file()
        return {**tree, EXAMPLES_FILE: File(examples)} if examples else tree

    def with_starting_examples(self, start_run: SuiteRun) -> "SuiteSurvey":
        """Replace gold's doctest examples, which would give the fix away, by those of the starting tree.

        An example whose output gold no longer shows is left out.
        """
        if not self.doctests:
            return self
        old = start_run.report.doctests if start_run.report else {}
        kept = {
            path: {
                name: _still_valid(examples, self.doctests.get(path, {}).get(name, []))
                for name, examples in doctests.items()
            }
            for path, doctests in old.items()
        }
        return self._replace(doctests=_without_empty(kept))

    def owns(self, test: str) -> bool:
        """Tell whether a test's text comes from the verifier. A patch could change that of any other test.

        The ids of a runner that cannot survey need not name files, so all its tests count.
        """
        if not supports(self.roles.recipe, Feature.SURVEY):
            return True
        test = TestId(test)
        is_known_doctest = test.in_file in (self.doctests or {}).get(test.path, ())
        return self.roles.owns(test.path) or is_known_doctest


def survey_suite(recipe: ResolvedRecipe, gold: Tree, run: SuiteRun | None) -> SuiteSurvey:
    """Work out what belongs to the verifier from gold's first run or, without one, from the text of the files."""
    by_name = Roles(recipe)
    report = run.report if run else None
    readers = {path: reader for path, reader in report.readers.items() if path in gold} if report else {}
    test_data = find_test_data(gold, by_name, readers)
    if report and supports(recipe, Feature.SURVEY):
        # A plugin may collect tests from a data file.
        collected = {TestId(test).path for test in report.tests}
        test_data |= {path for path in collected if path in gold and not (by_name.owns(path) or by_name.is_code(path))}
    credentials = credentials_in(gold)
    withheld = {path for path in test_data if readers.get(path) != "source"} if report else set()
    roles = Roles(
        recipe,
        data=(*collapse_to_folders(gold, test_data), *credentials),
        withheld=collapse_to_folders(gold, withheld.difference(credentials)),
    )
    doctests = _without_empty(report.doctests) if report else None
    return SuiteSurvey(roles, doctests or None)


def _still_valid(old: list[Any], new: list[Any]) -> list[Any]:
    """Keep the old examples of a doctest that gold still has, and those with no output, which only set things up."""
    if not new:
        return []
    return [example for example in old if example in new or not example[1]]


def _without_empty(doctests: DoctestExamples) -> DoctestExamples:
    """Drop the doctests that have no examples, and then the files that have no doctests."""
    by_file = {
        path: {name: examples for name, examples in named.items() if examples} for path, named in doctests.items()
    }
    return {path: named for path, named in by_file.items() if named}
