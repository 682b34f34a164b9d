"""What a run may start from in place of a new interpreter: a warm parent."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from swe_flywheel.environments.builds.guest_files import guest_parent
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.guest.runtime.programs import Program
from swe_flywheel.environments.runners.protocol import WarmStart
from swe_flywheel.infra.sandbox.protocol import File, WarmParent

Depth = Literal["configured", "dependencies", "pytest", "cold"]
"""How much the parent of a test run does, most first. Cached plans store these values.

It may configure the runner up to the collection, import the tests' dependencies, only import the runner, or not exist.
"""
RUNNER_ONLY: Final = "pytest"
"""The depth at which a parent only imports the runner."""
_IMPORT_STATEMENT = re.compile(rb"^[ \t]*(?:import +[\w., ]+|from +[\w.]+ +import(?: *\([^)]*\)|.*))", re.M)
_IMPORTED_NAME = re.compile(r"\n(?:import|from) (\w+)")


class Preload(NamedTuple):
    """What runs of one gold tree, and of patches to it, can load ahead of time."""

    gold: Tree
    roots: Sequence[str]
    depth: Depth = RUNNER_ONLY
    modules: Sequence[str] = ()
    """The dependencies that collecting gold's tests loads."""
    call_modules: Mapping[str, Sequence[str]] | None = None
    """The dependencies that each top-level module of gold loads. None if calls must start cold."""

    def parent_of_tests(self, tree: Tree, program: Program, start: WarmStart) -> WarmParent | None:
        """Describe the warmest parent from which the tree's tests may start, or return None for a cold start."""
        if self.depth == "cold":
            return None
        files = self._import_roots()
        if self.depth == RUNNER_ONLY or not self._keeps_imports(tree):
            return guest_parent(program, {"preload": [], "arguments": []}, files)
        if self.depth == "dependencies":
            return guest_parent(program, {"preload": list(self.modules), "arguments": []}, files)
        # Enough of the tree for the runner to find its configuration.
        files |= {path if path in tree else f"{path}/.keep": File(b"") for path in start.paths}
        files |= {path: file for path, file in tree.items() if path.rpartition("/")[2] in start.config_files}
        return guest_parent(program, {"preload": list(self.modules), "arguments": start.arguments}, files)

    def parent_of_calls(self, tree: Tree, calls: Sequence[str], watch: bool) -> WarmParent | None:
        """Describe a parent that has loaded the dependencies of what the calls import, or return None for none."""
        if self.call_modules is None:
            return None
        imported = set(_IMPORTED_NAME.findall("\n" + "\n".join(calls))) if self._keeps_imports(tree) else set()
        modules = [module for name, loaded in self.call_modules.items() if name in imported for module in loaded]
        return guest_parent("calls", {"preload": list(dict.fromkeys(modules)), "watch": watch}, self._import_roots())

    def without_tests(self, is_test: Callable[[str], bool]) -> "Preload":
        """Return the same for runs in which the tests are replaced, so that their imports are not held to gold's."""
        return self._replace(gold={path: file for path, file in self.gold.items() if not is_test(path)})

    def _import_roots(self) -> dict[str, File]:
        """Return a placeholder file in each import root, since Python leaves a folder off its path unless it exists."""
        return {f"{root}/.keep": File(b"") for root in self.roots if root}

    def _keeps_imports(self, tree: Tree) -> bool:
        """Say whether the tree has all of gold's imports. A patch that forgets `import a.b` must not find it loaded."""
        changed = (path for path, file in self.gold.items() if tree.get(path) != file and path.endswith(".py"))
        return all(_imports(self.gold, path) <= _imports(tree, path) for path in changed)


def _imports(tree: Tree, path: str) -> set[bytes]:
    return set(_IMPORT_STATEMENT.findall(content(tree, path)))
