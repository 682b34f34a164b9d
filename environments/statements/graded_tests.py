"""Reading the code of a task's target tests: what they need from a patch, and how much they check."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from swe_flywheel.environments.analysis.excerpts import find_test_definition
from swe_flywheel.environments.analysis.syntax import Function, changed_functions, definitions
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.assertions import callee_name, expected_event
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.paths import is_conftest
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.reproductions.checks import checks_in
from swe_flywheel.infra.sandbox.protocol import File


class GradedTests:
    """The target tests of one candidate, as gold has them."""

    def __init__(
        self, start: Tree, gold: Tree, roles: Roles, locations: Mapping[str, str], relevant: Collection[str]
    ) -> None:
        """`locations` maps each target to the `path::name` where it is written. The `relevant` are about the change."""
        self._start = start
        self._gold = gold
        self._roles = roles
        self._locations = locations
        self._relevant = relevant

    @cached_property
    def files(self) -> Tree:
        """The test files that the targets run, with every other test cut out. A patch needs only what these use."""
        gold, roles = self._gold, self._roles
        changed = [path for path, file in changes_between(self._start, gold).items() if file and roles.is_test(path)]
        places = [TestId(place) for place in (*self._locations, *self._locations.values())]
        own = {place.path for place in places if place.path in gold and roles.is_test(place.path)}
        if not roles.language.can_parse:
            return {path: gold[path] for path in {*own, *changed}}
        words = {word for path in own for word in re.findall(rb"\w+", content(gold, path))}
        support = [path for path in changed if not own or is_conftest(path) or _is_mentioned(path, words)]
        names = {name for place in places for name in place.names[-1:]}
        return {path: File(_with_only(content(gold, path), names)) for path in sorted({*own, *support})}

    def count_checks(self) -> int:
        """Count the assertions that the commit wrote, once for each case that runs them."""
        places = [self._locations[test] for test in self._relevant]
        return sum(len(self._new_checks(place)) * places.count(place) or 1 for place in set(places))

    def names(self) -> list[str]:
        """Return the names of the test functions that are about the change."""
        return [TestId(place).last_part for place in self._places]

    def docstrings(self) -> list[str]:
        """Return the docstrings that the commit wrote for its tests."""
        pairs = ((self._function(self._gold, place), self._function(self._start, place)) for place in self._places)
        return [
            docstring
            for new, old in pairs
            if new and (docstring := ast.get_docstring(new)) and not (old and ast.get_docstring(old) == docstring)
        ]

    def changed_functions_called(self) -> list[str]:
        """List the public functions that gold changes and that the tests call by name, in the order of the source."""
        functions = filter(None, (self._function(self._gold, place) for place in self._places))
        used = {word for function in functions for word in _callable_words(function)}
        paths = [path for path in changes_between(self._start, self._gold) if self._roles.is_source(path)]
        names = (function.node.name for _, function in changed_functions(self._start, self._gold, paths))
        return [name for name in dict.fromkeys(names) if name in used and not name.startswith("_")]

    def expected_events(self) -> list[str]:
        """List the classes of the exceptions and warnings that the commit's assertions expect."""
        names = []
        for check in (check for place in self._places for check in self._new_checks(place)):
            for call in (node for node in ast.walk(check) if isinstance(node, ast.Call)):
                if callee_name(call) == "deprecated_call":
                    names.append("DeprecationWarning")
                elif expected_event(callee_name(call)) and call.args:
                    names += re.findall(r"\b[A-Z]\w*[a-z]\w*$", ast.unparse(call.args[0]))
        return list(dict.fromkeys(names))

    @cached_property
    def _places(self) -> list[str]:
        return list(dict.fromkeys(self._locations[test] for test in self._relevant))

    def _new_checks(self, place: str) -> list[ast.stmt]:
        """Return the assertions that the commit added to a test, or all of them if it added none."""
        new, old = self._function(self._gold, place), self._function(self._start, place)
        checks = list(checks_in(new.body)) if new else []
        old_code = set(map(ast.dump, checks_in(old.body))) if old else set()
        return [check for check in checks if ast.dump(check) not in old_code] or checks

    @staticmethod
    def _function(tree: Tree, place: str) -> Function | None:
        definition = find_test_definition(tree, place)
        return definition.node if definition else None


def _is_mentioned(path: str, words: set[bytes]) -> bool:
    """Tell whether tests with these words may use a file: a module by its name, and data by that or by its folder."""
    folder, _, name = path.rpartition("/")
    stem, folder_name = name.partition(".")[0], folder.rpartition("/")[2]
    if name.endswith(".py") and stem != "__init__":
        return stem.encode() in words
    return stem.encode() in words or folder_name.encode() in words


def _with_only(source: bytes, test_names: Collection[str]) -> bytes:
    """Replace each test function of a module by `pass`, except those with these names."""
    lines = source.splitlines(keepends=True)
    for function in reversed(definitions(source)):
        if function.node.name.startswith("test") and function.node.name not in test_names:
            indent = lines[function.node.lineno - 1][: function.node.col_offset]
            lines[function.lines.start - 1 : function.lines.stop - 1] = [indent + b"pass\n"]
    return b"".join(lines)


def _callable_words(function: Function) -> Iterator[str]:
    """Yield the names that a function calls, or uses as decorators."""
    for node in ast.walk(function):
        yield callee_name(node)
        for decorator in getattr(node, "decorator_list", ()):
            yield ast.unparse(decorator).rpartition(".")[2]
