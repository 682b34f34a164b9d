"""Detecting text that gives a task's fix away, or shows a credential."""

import re
from collections.abc import Callable

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.patches.unified_diff import lines_only_in
from swe_flywheel.environments.roles.credentials import secret_values
from swe_flywheel.environments.roles.path_kinds import is_manual, is_prose

_SHORTEST_LEAK = 8
"""A line of the fix with fewer characters than this, white space aside, may be in a text by chance."""
_BLOCK_HEADER = re.compile(r"^((?:if|elif|for|while) .*):$")
_COMMONPLACE = re.compile(r"`{3,}[a-z]+|[A-Za-z_]\w*|import [\w.]+")
_DEFINITION = re.compile(r"(?:async )?(?:def|class) (\w+)")
_FEW_WORDS = re.compile(r"[\w`.,]+( [\w`.,]+){,2}")
_RUNNING_TEXT = re.compile(r"\b[a-z]+ [a-z]+ [a-z]+ [a-z]+\b")
_LINK = re.compile(r"https?://\S+/(commits?|pulls?|merge_requests|compare|pull-requests)/\w")


class LeakDetector:
    """Checks text that an agent will see against one task's fix."""

    def __init__(
        self, start: Tree, gold: Tree, commit: str | None = None, is_test: Callable[[str], bool] = is_test
    ) -> None:
        gold_without_tests = {path: file for path, file in gold.items() if not is_test(path)}
        gold_tests = {path: file for path, file in gold.items() if is_test(path)}
        self._unspaced_by_line = {}
        for line in _telling_lines(start, gold_without_tests, gold_tests):
            # A header such as `if x > y:` tells as much without its colon.
            unspaced = "".join(_BLOCK_HEADER.sub(r"\1", line).split())
            if len(unspaced) >= _SHORTEST_LEAK:
                self._unspaced_by_line[line] = unspaced
        self._commit = commit
        self._secret_values = secret_values(start) | secret_values(gold)

    def find_leaks(self, text: str) -> list[str]:
        """List what a text gives away: lines that only the fix has, its hash, a credential, and links to commits.

        Lines match however they are spaced, and the hash by its first seven characters.
        """
        unspaced_text = "".join(text.split())
        leaks = [line for line, unspaced in self._unspaced_by_line.items() if unspaced in unspaced_text]
        if self._commit and self._commit[:7] in text.lower():
            leaks.append(self._commit)
        if any(value in text for value in self._secret_values):
            leaks.append("a credential")
        return leaks + [link[0] for link in _LINK.finditer(text)]

    def is_safe(self, text: str) -> bool:
        """Tell whether a text gives nothing away."""
        return not self.find_leaks(text)


def _telling_lines(start: Tree, fixed: Tree, tests: Tree) -> list[str]:
    """List the lines that only the fix has, less those that any example may have too.

    Those are a lone word, a new function's name as an item of a list, a plain import, the opening of a code block, the
    manual's running text, and what the docs share with the tests or have left over at the end of a paragraph.
    """
    docs = {path: file for path, file in fixed.items() if is_prose(path)}
    code = {path: file for path, file in fixed.items() if path not in docs}
    manual = {path: file for path, file in docs.items() if is_manual(path)}
    told = set(filter(_RUNNING_TEXT.search, lines_only_in(manual, start)))
    doc_lines = [line for line in lines_only_in(docs, start) if not (_FEW_WORDS.fullmatch(line) or line in told)]
    test_text = "\n".join(lines_only_in(tests, start)) if doc_lines else ""
    lines = [*lines_only_in(code, start), *(line for line in doc_lines if line not in test_text)]
    defined = {match[1] for match in map(_DEFINITION.match, lines) if match}
    return [line for line in lines if not (_COMMONPLACE.fullmatch(line) or line.strip("\"',") in defined)]


def without_commit_links(text: str) -> str:
    """Replace each link to a commit or a pull request by a word, since an agent might follow it to the fix."""
    return re.sub(rf"{_LINK.pattern}[^\s)>\]]*", "LINK", text)
