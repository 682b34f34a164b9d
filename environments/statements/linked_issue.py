"""Opening a commit task's statement with the issue that the commit fixes, as it stood before the fix."""

import re
import subprocess

from swe_flywheel.environments.records import Candidate
from swe_flywheel.environments.roles.credentials import mask_text
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.environments.statements.leaks import LeakDetector, without_commit_links
from swe_flywheel.infra.clients.forges import ForgeUnavailable, Issue, forge_of
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.text import printable

_NUMBER = r"(?:(?<![\w/&])#|\bgh-|\bissue ?#?|[:{]issue[:}]`)(\d{1,9})\b"
_CLOSING = re.compile(rf"(?i)\b(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|implements?):? +{_NUMBER}")
_MENTION = re.compile(rf"(?i){_NUMBER}")
_MOST_NUMBERS = 4
_TEMPLATE_COMMENT = re.compile(r"<!--.*?-->", re.S)
_LONGEST_ISSUE = 10_000
_BEFORE_OUR_OWN = "## What is asked for"


class LinkedIssues:
    """Finds the issues of one source's commits. Without a token for the source's forge it asks nobody."""

    def __init__(self, fetched: FetchedSource) -> None:
        self._history = fetched.history
        self._address = _forge_address(fetched.location) if fetched.history else ""
        self._forge = forge_of(self._address)

    def find(self, candidate: Candidate) -> Issue | None:
        """Return the issue that a commit fixes. A forge that fails is reported once, and not asked again."""
        if not (self._forge and self._history and candidate.commit):
            return None
        numbers = mentioned_numbers(candidate.change, candidate.notes, self._address)
        try:
            return self._forge.issue_of_fix(candidate.commit, numbers, self._history.first_authored(candidate.commit))
        except ForgeUnavailable as error:
            self._forge = None
            say(f"{error}, so this source's other statements go without issues. Check the token and its limit.")
            return None


def _forge_address(location: SourceLocation) -> str:
    """Return a source's URL, or the URL that a local repository was cloned from."""
    if location.kind == "url":
        return location.public_address
    command = ["git", "-C", location.address, "config", "--local", "--get", "remote.origin.url"]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout.strip()


def mentioned_numbers(message: str, notes: str, address: str) -> list[int]:
    """List the numbers of the issues that a commit may fix: those that it closes, then those of its subject and notes.

    Any other number in its body is more often that of an earlier change, or of something related.
    """
    project = "/".join(re.split("[/:]", address.removesuffix(".git"))[-2:])
    own_link = re.compile(rf"https?://\S+/{re.escape(project)}(?:/-)?/issues/(?=\d)", re.I)
    message, notes = own_link.sub("#", message), own_link.sub("#", notes)
    subject = message.strip().partition("\n")[0]
    numbers = [*_CLOSING.findall(message), *_MENTION.findall(subject), *_MENTION.findall(notes)]
    return list(dict.fromkeys(map(int, numbers)))[:_MOST_NUMBERS]


def with_issue(statement: str, issue: Issue, leaks: LeakDetector, hidden_names: HiddenNames) -> str | None:
    """Put an issue before our own statement. Return None if it is empty, is very long or gives the fix away.

    Ours stays, since what a reporter asked for is often not quite what was built, or what the tests call it.
    """
    body = _TEMPLATE_COMMENT.sub("", issue.body.replace("\r\n", "\n")).strip()
    text = printable(hidden_names.mask(without_commit_links(f"{issue.title.strip()}\n\n{body}")))
    text = mask_text(text)
    if not body or len(text) > _LONGEST_ISSUE:
        return None
    if len(re.findall(r"(?m)^ *```", text)) % 2:
        text += "\n```"
    combined = f"{text}\n\n{_BEFORE_OUR_OWN}\n\n{statement}"
    return combined if leaks.is_safe(combined) else None
