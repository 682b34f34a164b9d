"""What a statement must not give away."""

import re
from collections.abc import Callable

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.patches.unified_diff import lines_only_in
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.environments.roles.credentials import secret_values

_SHORTEST_LEAK = 8
_HEADER = re.compile(r"^((?:if|elif|for|while) .*):$")  # It tells as much without its colon.
_LINK = re.compile(r"https?://\S+/(commits?|pulls?|merge_requests|compare|pull-requests)/\w")


class LeakDetector:
    def __init__(
        self, start: Tree, gold: Tree, commit: str | None = None, is_test: Callable[[str], bool] = layout.is_test
    ) -> None:
        fixed = {path: file for path, file in gold.items() if not is_test(path)}
        lines = {line: "".join(_HEADER.sub(r"\1", line).split()) for line in lines_only_in(fixed, start)}
        self._lines = {line: bare for line, bare in lines.items() if len(bare) >= _SHORTEST_LEAK}
        self._commit, self._values = commit, secret_values(start) | secret_values(gold)

    def leaked(self, text: str) -> list[str]:
        """The lines that only the fix has, its hash, links that could lead to it, and the values of credentials."""
        squeezed = "".join(text.split())
        lines = [line for line, bare in self._lines.items() if bare in squeezed]
        named = [self._commit] if self._commit and self._commit[:7] in text.lower() else []
        named += ["a credential"] if any(value in text for value in self._values) else []
        return [*lines, *named, *(link[0] for link in _LINK.finditer(text))]

    def kept(self, text: str) -> bool:
        return not self.leaked(text)
