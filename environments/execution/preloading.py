"""What a run may start from in place of a new interpreter: a warm parent, and gold's bytecode."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from swe_flywheel.environments.builds.guest_files import guest_parent
from swe_flywheel.environments.files.config_files import CONFIG_FILES
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.infra.sandbox.protocol import File, Parent

Depth = Literal["configured", "dependencies", "pytest", "cold"]
"""How far the parent of a test run goes: to the collection, to what the tests import, or to pytest alone."""
_IMPORT = re.compile(rb"^[ \t]*(?:import +[\w., ]+|from +[\w.]+ +import(?: *\([^)]*\)|.*))", re.M)
_CALLS_IMPORT = re.compile(r"\n(?:import|from) (\w+)")


class Preload(NamedTuple):
    gold: Tree
    roots: Sequence[str]
    bytecode: Mapping[str, tuple[str, File]]
    """By the path of gold's source, the path and content of its bytecode."""
    depth: Depth = "pytest"
    modules: Sequence[str] = ()
    """The dependencies that collecting gold's tests loads."""
    call_modules: Mapping[str, Sequence[str]] | None = None
    """Those that each top-level module of gold loads. None if calls must start cold."""

    def with_bytecode(self, tree: Tree) -> Tree:
        """Only for files that are the same as gold's, or it would give the answer away."""
        same = (cached for path, cached in self.bytecode.items() if tree.get(path) == self.gold[path])
        return {**tree, **dict(same)}

    def parent_of_tests(self, tree: Tree, options: Sequence[str], folders: Sequence[str]) -> Parent | None:
        if self.depth == "cold":
            return None
        loads = self.depth != "pytest" and self._keeps_imports(tree)
        request = {"preload": list(self.modules) if loads else [], "arguments": []}
        if not (loads and self.depth == "configured"):
            return guest_parent("suite", request, self._outline())
        # Enough for pytest to find its configuration.
        outline = self._outline() | {one if one in tree else f"{one}/.keep": File(b"") for one in folders}
        outline |= {path: file for path, file in tree.items() if path.rpartition("/")[2] in CONFIG_FILES}
        return guest_parent("suite", request | {"arguments": [*options, "--", *folders]}, outline)

    def parent_of_calls(self, tree: Tree, calls: Sequence[str], watch: bool) -> Parent | None:
        if self.call_modules is None:
            return None
        imported = set(_CALLS_IMPORT.findall("\n" + "\n".join(calls))) if self._keeps_imports(tree) else ()
        preload = [one for name, modules in self.call_modules.items() if name in imported for one in modules]
        return guest_parent("calls", {"preload": list(dict.fromkeys(preload)), "watch": watch}, self._outline())

    def _outline(self) -> dict[str, File]:
        """Python leaves a folder off its path unless it exists."""
        return {f"{root}/.keep": File(b"") for root in self.roots if root}

    def _keeps_imports(self, tree: Tree) -> bool:
        """A patch that forgets `import a.b` must not find it loaded."""
        changed = (path for path, file in self.gold.items() if tree.get(path) != file and path.endswith(".py"))
        return all(
            set(_IMPORT.findall(self.gold[path].data)) <= set(_IMPORT.findall(content(tree, path))) for path in changed
        )
