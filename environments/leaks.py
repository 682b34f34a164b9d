"""What a statement must not give away."""

import re

from swe_flywheel.environments.layout import is_test
from swe_flywheel.environments.patches import lines_only_in
from swe_flywheel.environments.trees import Tree

_SHORTEST_LEAK = 8
_HEADER = re.compile(r"^((?:if|elif|for|while) .*):$")  # It tells as much without its colon.
_LINK = re.compile(r"https?://\S+/(commits?|pulls?|merge_requests|compare|pull-requests)/\w")


class Secrets:
    def __init__(self, start: Tree, gold: Tree, commit: str | None = None) -> None:
        fixed = {path: file for path, file in gold.items() if not is_test(path)}
        lines = {line: "".join(_HEADER.sub(r"\1", line).split()) for line in lines_only_in(fixed, start)}
        self._lines = {line: bare for line, bare in lines.items() if len(bare) >= _SHORTEST_LEAK}
        self._commit = commit

    def leaked(self, text: str) -> list[str]:
        """The lines that only the fix has, its hash, and links that could lead to it."""
        squeezed = "".join(text.split())
        lines = [line for line, bare in self._lines.items() if bare in squeezed]
        named = [self._commit] if self._commit and self._commit[:7] in text.lower() else []
        return [*lines, *named, *(link[0] for link in _LINK.finditer(text))]

    def kept(self, text: str) -> bool:
        return not self.leaked(text)
