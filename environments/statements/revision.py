"""Revising an admitted task's statement with what only the coordinator can reach: a forge, or a model."""

from collections.abc import Sequence

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.records import Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.fetch import FetchedSource
from swe_flywheel.environments.statements.hidden_names import HiddenNames
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.environments.statements.linked_issue import LinkedIssues, with_issue
from swe_flywheel.environments.statements.model_rewrite import rewrite_statement
from swe_flywheel.infra.clients.chat import Chat
from swe_flywheel.infra.home import Home


class StatementReviser:
    """Revises the statements of one source's tasks."""

    def __init__(self, home: Home, fetched: FetchedSource, editor: Chat | None) -> None:
        """`editor` is a model that rewrites statements."""
        self._home = home
        self._issues = LinkedIssues(fetched)
        self._editor = editor

    def revise(self, task: Task, statement: str, roles: Roles, targets: Sequence[str]) -> str:
        """Return the statement with the issue that its commit fixes, or as a model rewrites it, or as it is."""
        issue = self._issues.find(task)
        if not (issue or self._editor):
            return statement
        start, gold = starting_tree(self._home, task), gold_tree(self._home, task)
        leaks = LeakDetector(start, gold, task.commit, roles.is_test)
        if issue and (revised := with_issue(statement, issue, leaks, HiddenNames(start, gold, roles, targets))):
            return revised
        return rewrite_statement(self._home.store, self._editor, statement, leaks) if self._editor else statement
