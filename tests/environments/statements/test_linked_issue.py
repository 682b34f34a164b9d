"""Linked issues, from a forge that is played by a server on loopback."""

import json
import os
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler

import pytest

from swe_flywheel.environments.candidates.commits import commit_candidate
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.environments.statements import linked_issue
from swe_flywheel.environments.statements.linked_issue import mentioned_numbers
from swe_flywheel.environments.statements.revision import StatementReviser
from swe_flywheel.infra.clients.forges import Issue, forge_of
from swe_flywheel.infra.settings.sections import SourceSettings
from tests.helpers import open_home, stored_bytes
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, git
from tests.servers import serving

TOKEN = "a-token-of-our-own"
OURS = "Double every number"
FIRST, SECOND, AFTER = "2001-01-01T00:00:00Z", "2001-02-01T00:00:00Z", "2999-01-01T00:00:00Z"
BEGAN = datetime(2002, 1, 1, tzinfo=UTC)
GITLAB_ISSUE = {"title": "Odd", "description": "It is odd.", "confidential": False, "closed_at": AFTER}
GITLAB_ISSUE |= {"created_at": FIRST, "updated_at": AFTER}


def github_issue(body="It is odd.", edits=(), renamings=(), **fields):
    def page(nodes):
        return {"pageInfo": {"hasNextPage": False}, "nodes": nodes}

    return {
        "title": "Odd",
        "body": body,
        "createdAt": FIRST,
        "closedAt": AFTER,
        "lastEditedAt": max((time for time, _ in edits), default=None),
        "repository": {"nameWithOwner": "team/twice"},
        "userContentEdits": page([{"editedAt": time, "deletedAt": None, "diff": text} for time, text in edits]),
        "timelineItems": page([{"createdAt": time, "previousTitle": title} for time, title in renamings]),
    } | fields


def github(issue=None, pulls=()):
    found = {"object": {"associatedPullRequests": {"nodes": list(pulls)}}, "n7": issue}
    return lambda path: (200, {"data": {"repository": found}})


@contextmanager
def forge(answer, requests=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            if requests is not None:
                requests.append((self.path, self.headers["Authorization"]))
            status, document = answer(self.path)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def do_POST(self):
            self.do_GET()

    with serving(Handler) as host:
        yield f"http://{host}"


def ask(answer, host_variable="GH_HOST", token_variable="GH_ENTERPRISE_TOKEN", requests=None):
    with forge(answer, requests) as url:
        tracker = forge_of(f"{url}/team/twice.git", {host_variable: url, token_variable: TOKEN})
        return tracker.issue_of_fix("0" * 40, [7], BEGAN)


@pytest.fixture
def revised(tmp_path, monkeypatch):
    """Revises a commit's statement twice, in a clone whose origin is the forge."""
    source, home = tmp_path / "twice", open_home(tmp_path / "home")
    commit(source, "Begin", TWICE | {"test_twice.py": TEST_TWICE})
    commit(source, f"{OURS}\n\nFixes #7", TWICE_FIX | {"test_twice.py": TEST_TWICE + TEST_FIVE})

    def revise(answer, requests=None):
        with forge(answer, requests) as url:
            git(source, "remote", "add", "origin", f"{url}/team/twice.git")
            monkeypatch.setenv("GH_HOST", url)
            monkeypatch.setenv("GH_ENTERPRISE_TOKEN", TOKEN)
            fetched = fetch(home, locate(SourceSettings(location=str(source))))
            roles = Roles(fetched.recipe)
            task = commit_candidate(home.blobs, "", fetched.history, roles, next(fetched.history.fix_commits(roles, 1)))
            reviser = StatementReviser(home, fetched, None)
            statements = {reviser.revise(task, OURS, roles, ["test_twice.py::test_five"]) for _ in range(2)}
        assert TOKEN.encode() not in stored_bytes(home)
        return statements.pop()

    return revise


def test_no_test_has_the_machines_tokens():
    assert not any(forge_of(f"https://{host}/a/b", os.environ) for host in ("github.com", "gitlab.com"))


@pytest.mark.parametrize(
    ("address", "variables", "is_asked"),
    [
        ("git@github.com:a/b.git", {"GH_TOKEN": TOKEN}, True),
        ("https://gitlab.com/a/b/c", {"GITLAB_TOKEN": TOKEN}, True),
        ("ssh://git@code.invalid:2222/a/b.git", {"GITLAB_TOKEN": TOKEN, "GITLAB_HOST": "code.invalid"}, True),
        ("https://github.com/a/b", {}, False),
        ("https://gitlab.com/a/b", {"GITHUB_TOKEN": TOKEN}, False),
        ("https://github.com.invalid/a/b", {"GITHUB_TOKEN": TOKEN}, False),
        ("https://github.com@code.invalid/a/b", {"GITHUB_TOKEN": TOKEN}, False),
        ("https://gitlab.invalid/a/b", {"GITLAB_TOKEN": TOKEN}, False),
        ("https://github.com/a/b", {"GITHUB_TOKEN": TOKEN, "GITHUB_SERVER_URL": "https://code.invalid"}, False),
        ("https://gitlab.com/a/b", {"GITLAB_TOKEN": TOKEN, "GITLAB_HOST": "code.invalid"}, False),
    ],
)
def test_a_token_is_for_its_own_forge_alone(address, variables, is_asked):
    assert (forge_of(address, variables) is not None) == is_asked  # Making a client sends nothing.


def test_a_redirect_is_not_followed():
    requests = []
    assert ask(lambda path: (302, {}), "GITLAB_HOST", "GITLAB_TOKEN", requests) is None
    assert requests == [("/api/v4/projects/team%2Ftwice/issues/7", f"Bearer {TOKEN}")]


def test_the_numbers_that_a_commit_closes_come_first():
    message = "Mend it (#1)\n\nBroken since #2, like a/b#3. Fixes https://code.invalid/team/twice/issues/4"
    assert mentioned_numbers(message, "Mended. :issue:`5` :pr:`6`", "git@code.invalid:team/twice.git") == [4, 1, 5]


def test_edits_and_renamings_after_the_fix_are_undone():
    edits = [(AFTER, "Use a product."), (SECOND, "It is odd, I think."), (FIRST, "It is odd.")]
    issue = github_issue("Use a product.", edits, [(SECOND, "Help"), (AFTER, "Odd")], title="Multiply")
    assert ask(github(issue)) == Issue("Odd", "It is odd, I think.")


def test_a_pull_request_leads_to_its_issue_as_it_stood_when_the_request_was_opened():
    issue = github_issue("Use a product.", [(SECOND, "Use a product."), (FIRST, "It is odd.")])
    pull = {"createdAt": "2001-01-15T00:00:00Z", "closingIssuesReferences": {"nodes": [issue]}}
    assert ask(github({}, [pull])) == Issue("Odd", "It is odd.")


@pytest.mark.parametrize(
    "issue",
    [
        github_issue(createdAt=AFTER),
        github_issue(closedAt=SECOND),
        github_issue(edits=[(AFTER, "Use a product.")]),
        github_issue(edits=[(AFTER, "Use a product."), (FIRST, None)]),
        github_issue(repository={"nameWithOwner": "team/private"}),
        {},
    ],
    ids=["opened later", "closed before", "no earlier text", "deleted text", "another project's", "a pull request"],
)
def test_an_issue_that_cannot_be_had_as_it_stood_is_not_used(issue):
    assert ask(github(issue)) is None


@pytest.mark.parametrize(
    ("note", "time", "confidential", "is_used"),
    [
        ("closed", AFTER, False, True),
        ("changed the description", SECOND, False, True),
        ("changed the description", AFTER, False, False),
        ("changed title from **a** to **b**", AFTER, False, False),
        ("closed", AFTER, True, False),
    ],
)
def test_a_gitlab_issue_is_used_if_it_is_public_and_was_not_edited_after_the_fix(note, time, confidential, is_used):
    def answer(path):
        if "/notes" in path:
            return 200, [{"system": True, "body": note, "created_at": time}] if path.endswith("page=1") else []
        return 200, GITLAB_ISSUE | {"confidential": confidential}

    assert ask(answer, "GITLAB_HOST", "GITLAB_TOKEN") == (Issue("Odd", "It is odd.") if is_used else None)


def test_a_statement_opens_with_the_issue_less_its_comments_links_and_hidden_names(revised):
    body = "<!-- Be kind. -->\r\nSince https://code.invalid/a/b/pull/3 test_five fails."
    assert (
        revised(github(github_issue(body))) == f"Odd\n\nSince LINK reproduce fails.\n\n## What is asked for\n\n{OURS}"
    )


def test_a_token_that_was_pasted_into_an_issue_is_masked(revised):
    token = "ghp_" + "aB3" * 12
    statement = revised(github(github_issue(f"It fails with `Client({token!r})`.")))
    assert "It fails with" in statement and token not in statement


def test_an_issue_that_gives_the_fix_away_is_not_used(revised):
    assert revised(github(github_issue("Just `return x*2`."))) == OURS


@pytest.mark.parametrize(
    "reply", [(403, {"message": TOKEN}), (502, {}), (200, {"errors": [{"type": "RATE_LIMITED"}]}), (200, [])]
)
def test_a_forge_that_fails_costs_one_request_and_one_message(revised, monkeypatch, reply):
    requests, messages = [], []
    monkeypatch.setattr(linked_issue, "say", messages.append)
    assert revised(lambda path: reply, requests) == OURS
    assert len(requests) == len(messages) == 1 and TOKEN not in messages[0]
