"""Reading an issue from GitHub or GitLab, as it stood at a given time.

A token is sent to one host: the forge that its variables name, or else the public one. It never shows in an error.
"""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, urlsplit

import requests

from swe_flywheel.infra.errors import FlywheelError

_TIMEOUT_SECONDS = 20
_MOST_NOTE_PAGES = 10
_ADDRESS = re.compile(r"(?:\w+://)?(?:[^@/]+@)?(?P<host>[\w.-]+)(?::\d+(?=/))?[:/]+(?P<project>.+?)(?:\.git)?/*")
_GITHUB_ISSUE = """
fragment history on Issue {
  title body createdAt closedAt lastEditedAt
  repository { nameWithOwner }
  userContentEdits(first: 100) { pageInfo { hasNextPage } nodes { editedAt deletedAt diff } }
  timelineItems(first: 100, itemTypes: [RENAMED_TITLE_EVENT]) {
    pageInfo { hasNextPage }
    nodes { ... on RenamedTitleEvent { createdAt previousTitle } }
  }
}"""
_GITHUB_QUERY = """
query($owner: String!, $name: String!, $commit: GitObjectID!) {
  repository(owner: $owner, name: $name) {
    object(oid: $commit) { ... on Commit { associatedPullRequests(first: 1) { nodes {
      createdAt
      closingIssuesReferences(first: 3) { nodes { ...history } }
    } } } }
    %s
  }
}"""
_GITLAB_EDIT = re.compile(r"changed (the )?(description|title)|marked the (task|checklist item)")
"""What the system notes of an edit say. The REST API gives their kind in no other way."""


class ForgeUnavailable(FlywheelError):
    """A forge cannot be reached, refuses the token, or limits our requests."""


class Issue(NamedTuple):
    """The text of an issue."""

    title: str
    body: str


class Forge(Protocol):
    """One project's issue tracker."""

    def issue_of_fix(self, commit: str, numbers: Sequence[int], began: datetime) -> Issue | None:
        """Return the first issue that a commit fixes, as it stood when the fix `began`, or raise `ForgeUnavailable`.

        `numbers` are those that the commit mentions. An issue counts if it was open then and its text can still be had.
        """


def forge_of(address: str, variables: Mapping[str, str] = os.environ) -> Forge | None:
    """Return the tracker of the repository at a git address, if the variables hold a token for its host."""
    parts = _ADDRESS.fullmatch(address)
    if not parts:
        return None
    host, project = parts["host"].lower(), parts["project"]

    def first(*names: str) -> str:
        return next(filter(None, (variables.get(name, "").strip() for name in names)), "")

    # In a workflow, `GITHUB_TOKEN` belongs to the server that runs it, which need not be github.com.
    github_servers = [(first("GITHUB_SERVER_URL") or "github.com", first("GH_TOKEN", "GITHUB_TOKEN"))]
    if host != "github.com":
        github_servers.append((first("GH_HOST"), first("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")))
    for server, token in github_servers:
        if token and urlsplit(_url_of(server)).hostname == host and project.count("/") == 1:
            url = "https://api.github.com" if host == "github.com" else f"{_url_of(server)}/api"
            return _GitHub(_Api(url, token), project)
    url = _url_of(first("GITLAB_HOST", "GL_HOST", "CI_SERVER_URL") or "gitlab.com")
    if (token := first("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN")) and urlsplit(url).hostname == host:
        return _GitLab(_Api(f"{url}/api/v4", token), f"/{project}".removeprefix(f"{urlsplit(url).path}/").lstrip("/"))
    return None


def _url_of(server: str) -> str:
    return server.rstrip("/") if "://" in server else f"https://{server.rstrip('/')}"


class _Api:
    """JSON requests to one server with a token. Each is tried once, since a statement can do without an issue."""

    def __init__(self, url: str, token: str) -> None:
        self._url = url
        self._token = token

    def request(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """POST `body`, or GET if there is none. Return None if there is no such thing, or it has moved."""
        try:
            with requests.Session() as session:
                session.trust_env = urlsplit(self._url).hostname != "127.0.0.1"
                response = session.request(
                    "GET" if body is None else "POST",
                    f"{self._url}/{path}",
                    json=body,
                    auth=self._authorise,  # A plain header would give way to a login in `.netrc`.
                    timeout=_TIMEOUT_SECONDS,
                    allow_redirects=False,
                )
            if response.status_code == requests.codes.not_found or response.is_redirect:
                return None
            if not response.ok:
                raise self.unavailable(f"status {response.status_code}")
            return response.json()
        except (requests.RequestException, ValueError) as error:
            raise self.unavailable(type(error).__name__) from None

    def unavailable(self, cause: str) -> ForgeUnavailable:
        """Build the error for a failure of this server."""
        return ForgeUnavailable(f"{urlsplit(self._url).hostname} did not answer ({cause})")

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class _GitHub(NamedTuple):
    """GitHub's GraphQL API, which alone has an issue's earlier versions, and the issues that a pull request closes."""

    api: _Api
    project: str

    def issue_of_fix(self, commit: str, numbers: Sequence[int], began: datetime) -> Issue | None:
        """See `Forge`. A squashed commit is dated when it is merged, so the opening of its pull request counts too."""
        owner, name = self.project.split("/")
        fields = " ".join(f"n{number}: issueOrPullRequest(number: {number}) {{ ...history }}" for number in numbers)
        query = _GITHUB_QUERY % fields + _GITHUB_ISSUE
        reply = self.api.request(
            "graphql", {"query": query, "variables": {"owner": owner, "name": name, "commit": commit}}
        )
        try:
            # A number that names nothing is an error too, beside the rest of the data.
            if refusals := [error for error in reply.get("errors", []) if error.get("type") != "NOT_FOUND"]:
                raise self.api.unavailable("rate limit" if refusals[0].get("type") == "RATE_LIMITED" else "refused")
            repository = reply["data"]["repository"] or {}
            pulls = (repository.get("object") or {}).get("associatedPullRequests", {}).get("nodes", [])
            began = min([began, *(datetime.fromisoformat(pull["createdAt"]) for pull in pulls)])
            closed = [issue for pull in pulls for issue in pull["closingIssuesReferences"]["nodes"]]
            issues = filter(None, [*closed, *(repository.get(f"n{number}") for number in numbers)])
            # A token may read other projects, whose issues must not get into this one's tasks.
            own = (issue for issue in issues if issue["repository"]["nameWithOwner"].lower() == self.project.lower())
            return next(filter(None, (_github_issue_at(issue, began) for issue in own)), None)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise self.api.unavailable("its answer is not what its API describes") from None


def _github_issue_at(issue: Mapping[str, Any], moment: datetime) -> Issue | None:
    """Undo the later edits and renamings of an issue. Return None if that cannot be done, or it was not open."""
    edits, renamings = issue["userContentEdits"], issue["timelineItems"]
    if not _was_open(issue["createdAt"], issue["closedAt"], moment) or renamings["pageInfo"]["hasNextPage"]:
        return None
    body = issue["body"]
    if issue["lastEditedAt"] and not _is_before(issue["lastEditedAt"], moment):
        # Each edit's `diff` is the whole text that it left, and the oldest is the text as it was first posted.
        earlier = [edit for edit in edits["nodes"] if _is_before(edit["editedAt"], moment)]
        version = max(earlier, key=lambda edit: edit["editedAt"], default=None)
        if version is None or edits["pageInfo"]["hasNextPage"] or version["deletedAt"] or version["diff"] is None:
            return None
        body = version["diff"]
    later = [event for event in renamings["nodes"] if not _is_before(event["createdAt"], moment)]
    title = min(later, key=lambda event: event["createdAt"])["previousTitle"] if later else issue["title"]
    return Issue(str(title), str(body or ""))


class _GitLab(NamedTuple):
    """GitLab's REST API. It says when an issue was edited but not how, so one that was edited later is not used."""

    api: _Api
    project: str

    def issue_of_fix(self, commit: str, numbers: Sequence[int], began: datetime) -> Issue | None:
        """See `Forge`. A confidential issue is never used."""
        try:
            for number in numbers:
                path = f"projects/{quote(self.project, safe='')}/issues/{number}"
                issue = self.api.request(path)
                if not issue or issue["confidential"] or not _was_open(issue["created_at"], issue["closed_at"], began):
                    continue
                if _is_before(issue["updated_at"], began) or self._is_unedited_since(path, began):
                    return Issue(str(issue["title"]), str(issue["description"] or ""))
        except (LookupError, TypeError, ValueError):
            raise self.api.unavailable("its answer is not what its API describes") from None
        return None

    def _is_unedited_since(self, path: str, moment: datetime) -> bool:
        """Read an issue's notes back to a moment, and tell whether none of them records an edit."""
        for page in range(1, _MOST_NOTE_PAGES + 1):
            notes = self.api.request(f"{path}/notes?order_by=created_at&sort=desc&per_page=100&page={page}")
            later = [note for note in notes if not _is_before(note["created_at"], moment)]
            if any(note["system"] and _GITLAB_EDIT.search(note["body"]) for note in later):
                return False
            if len(later) < len(notes) or not notes:
                return True
        return False


def _is_before(timestamp: str, moment: datetime) -> bool:
    return datetime.fromisoformat(timestamp) < moment


def _was_open(created: str, closed: str | None, moment: datetime) -> bool:
    return _is_before(created, moment) and not (closed and _is_before(closed, moment))
