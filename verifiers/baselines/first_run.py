"""What the first run of gold shows of a suite: whose the data files are, and what its doctests say. Pure."""

import json
from typing import Any, NamedTuple

from swe_flywheel.environments.execution.run_tests import Doctests, SuiteRun
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import EXAMPLES_FILE
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.credentials import credentials_in
from swe_flywheel.environments.roles.data_roles import by_folder, data_of_tests
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.infra.sandbox.protocol import File


class Survey(NamedTuple):
    roles: Roles
    doctests: Doctests | None
    """The examples that the verifier holds for the source's docstrings. None if the suite runs none."""

    def examples_file(self) -> bytes | None:
        return None if self.doctests is None else json.dumps(self.doctests).encode()

    def with_examples(self, tree: Tree) -> Tree:
        return {**tree, EXAMPLES_FILE: File(data)} if (data := self.examples_file()) else tree

    def as_before(self, start: SuiteRun) -> "Survey":
        """With the starting tree's examples, less those whose output gold no longer shows. Gold's own tell the fix."""
        old, new = start.report.doctests if start.report else {}, self.doctests or {}
        kept = {
            path: {name: _still_shown(examples, new.get(path, {}).get(name, [])) for name, examples in tests.items()}
            for path, tests in old.items()
        }
        return self._replace(doctests=self.doctests and _with_examples(kept))

    def owns(self, test: str) -> bool:
        """Whether the test's text comes from the verifier. Any other would be the patch's to change."""
        path, _, name = test.partition("::")
        return not self.roles.python or self.roles.owns(path) or name in (self.doctests or {}).get(path, ())


def survey(recipe: ResolvedRecipe, gold: Tree, run: SuiteRun | None) -> Survey:
    """Without a `run`, as far as the text of the files shows."""
    plain, report = Roles(recipe), run and run.report
    readers = {path: reader for path, reader in report.readers.items() if path in gold} if report else {}
    collected = {test.partition("::")[0] for test in report.tests} if report and plain.python else set()
    data = data_of_tests(gold, plain, readers)
    data |= {path for path in collected if path in gold and not (plain.owns(path) or plain.is_code(path))}
    withheld = {path for path in data if readers.get(path) != "source"} if report else set()
    credentials = credentials_in(gold)
    roles = Roles(recipe, (*by_folder(gold, data), *credentials), by_folder(gold, withheld.difference(credentials)))
    return Survey(roles, _with_examples(report.doctests) or None if report else None)


def _still_shown(old: list[Any], new: list[Any]) -> list[Any]:
    """An example with no output only sets things up, so the others may need it."""
    return [example for example in old if example in new or not example[1]] if new else []


def _with_examples(doctests: Doctests) -> Doctests:
    found = {path: {name: found for name, found in tests.items() if found} for path, tests in doctests.items()}
    return {path: tests for path, tests in found.items() if tests}
