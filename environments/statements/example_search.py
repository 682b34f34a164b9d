"""Finding examples for a statement by running candidates in the agent's checkout: once as it is, and once fixed."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from swe_flywheel.environments.execution.run_examples import ScriptResult, run_examples
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.credentials import without_credential_files
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.examples import Call, Example, examples_in, script_examples
from swe_flywheel.environments.statements.reproductions.scripts import take_turns
from swe_flywheel.infra.home import Home

_MOST_SCRIPTS = 60
_MOST_FAILING_PER_TEST = 10


class Checkout:
    """The tree that an agent gets, in which examples are run."""

    def __init__(self, home: Home, environment: Environment, start: Tree, gold: Tree, roles: Roles) -> None:
        """`start` is without the hidden tests. Of `gold`, only the fix is used, and none of its tests."""
        self._home = home
        self._environment = environment
        self._unfixed = without_credential_files(start)
        fix = {path: file for path, file in changes_between(start, gold).items() if not roles.owns(path)}
        self._fixed = without_credential_files(with_changes(start, fix))

    def run_unfixed(self, scripts: Sequence[str]) -> dict[str, ScriptResult]:
        """Run scripts in the checkout as it is."""
        return run_examples(self._home, self._environment, self._unfixed, scripts)

    def run_fixed(self, scripts: Sequence[str]) -> dict[str, ScriptResult]:
        """Run scripts in the checkout with gold's patch applied."""
        return run_examples(self._home, self._environment, self._fixed, scripts)

    def false_examples(self, statement: str) -> list[Example]:
        """Run a statement's examples again, and return those that do not do what it says."""
        examples = examples_in(statement)
        scripts = [example.code for example in examples]
        before, after = self.run_unfixed(scripts), self.run_fixed(scripts)
        return [
            example for example in examples if not example.is_true(before.get(example.code), after.get(example.code))
        ]


class Candidates(NamedTuple):
    """The code that may show one test function's failure, the best first."""

    calls: Sequence[Call]
    scripts: Iterable[str]


def find_examples(checkout: Checkout, tests: Sequence[Candidates], can_show: Callable[[str], bool]) -> list[Example]:
    """Return each test's best example that is true and that `can_show` allows, if it has one. It takes two runs."""
    calls = {call.code: call.as_example() for test in tests for call in test.calls}
    queues = []
    for test in tests:
        scripts = itertools.islice(filter(can_show, test.scripts), _MOST_SCRIPTS // len(tests))
        # A call with variables has our names for them, so the test's own code reads better.
        plain_calls = [call.code for call in test.calls if " = " not in call.code]
        queues.append(list(dict.fromkeys([*plain_calls, *scripts, *(call.code for call in test.calls)])))
    before = checkout.run_unfixed(list(dict.fromkeys(take_turns(queues))))
    queues = [
        [code for code in queue if code in before and (code in calls or before[code].error)][:_MOST_FAILING_PER_TEST]
        for queue in queues
    ]
    after = checkout.run_fixed(list(dict.fromkeys(take_turns(queues))))

    def true_examples(code: str) -> Iterable[Example]:
        if code in calls and calls[code].is_true(before[code], after[code]):
            return [calls[code]]
        return script_examples(code, before[code], after[code])

    best: list[Example] = []
    for queue in queues:
        examples = (example for code in queue if code in after for example in true_examples(code))
        best += itertools.islice((example for example in examples if can_show(example.passage)), 1)
    return list(dict.fromkeys(best))
