"""Choosing the tests that the search starts from."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from swe_flywheel.environments.analysis.changed_code import Focus
from swe_flywheel.environments.analysis.excerpts import added_lines, is_new_or_changed_test
from swe_flywheel.environments.analysis.related_tests import edits_between, related_tests
from swe_flywheel.environments.analysis.slicing import ModuleBindings
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.observing.skeletons import find_function, helper_names, support_files
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.verifiers.oracle.amplification.seeds import Seed, seeds_of

_MOST_TARGETS = 12
_SEEDS_PER_TARGET = 16
_MOST_OTHER_SEEDS = 200
_SEEDS_PER_OTHER_TEST = 5
_MOST_OTHER_FILES = 4


def target_seeds(start: Tree, gold: Tree, roles: Roles, targets: Sequence[str]) -> list[Seed]:
    """Make the seeds of the target tests. Those that the commit wrote come first."""
    functions = list(dict.fromkeys(TestId(test).function for test in targets))
    functions.sort(key=lambda test: not is_new_or_changed_test(start, gold, test))
    functions = functions[:_MOST_TARGETS]
    clues = _clues(start, gold, [test.path for test in functions])
    return _seeds(gold, roles, functions, True, clues, _SEEDS_PER_TARGET)


def related_seeds(
    start: Tree, gold: Tree, roles: Roles, focus: Focus, targets: Sequence[str], guards: Sequence[str]
) -> list[Seed]:
    """Make seeds of the guards that may reach the change: those that name it, then the targets' neighbours."""
    target_functions = {TestId(test).function for test in targets}
    functions = [
        test for test in dict.fromkeys(TestId(test).function for test in guards) if test not in target_functions
    ]
    own_files = list(dict.fromkeys(test.path for test in sorted(target_functions)))[:_MOST_OTHER_FILES]
    modules = {test.path for test in functions}
    related = related_tests(gold, roles.recipe.roots, modules, edits_between(gold, start, focus.paths), 0, own_files)
    files = related.files[: len(own_files) + _MOST_OTHER_FILES]
    clues = _clues(start, gold, own_files)
    for word in (*focus.words, *(part for _, function in focus.functions for part in function.name.split("."))):
        clues[word] = 2.0

    def relatedness(test: TestId) -> float:
        found = find_function(gold, test)
        lines = content(gold, test.path).splitlines()[found[1].lineno - 1 : found[1].end_lineno] if found else []
        words = set(re.findall(r"\w+", b" ".join(lines).decode(errors="replace")))
        return 5 * (test in related.order) + (test.path in own_files) + math.fsum(clues.get(word, 0) for word in words)

    ranked = sorted((test for test in functions if test.path in files), key=relatedness, reverse=True)
    return _seeds(gold, roles, ranked, False, clues, _SEEDS_PER_OTHER_TEST)


def _clues(start: Tree, gold: Tree, test_files: Sequence[str]) -> dict[str, float]:
    """Weigh the words that the commit adds to these test files: the rarer they were there, the more."""
    paths = dict.fromkeys(test_files)
    old = Counter(word for path in paths for word in re.findall(r"\w+", content(start, path).decode(errors="replace")))
    new = (word for path in paths for line in added_lines(start, gold, path) for word in re.findall(r"\w+", line))
    return {word: 2 / (1 + old[word]) ** 0.5 for word in new}


def _seeds(
    gold: Tree, roles: Roles, tests: Sequence[TestId], are_targets: bool, clues: dict[str, float], per_test: int
) -> list[Seed]:
    paths = dict.fromkeys(test.path for test in tests if test.path in gold)
    helpers = helper_names(gold, support_files(gold, roles, paths))
    modules = {path: ModuleBindings(gold, path, roles.recipe.roots) for path in paths}
    seeds: list[Seed] = []
    for test in tests:
        if len(seeds) < _MOST_OTHER_SEEDS and (found := find_function(gold, test)):
            seeds += seeds_of(test, found[1], modules[test.path], helpers, are_targets, clues, per_test)
    return seeds
