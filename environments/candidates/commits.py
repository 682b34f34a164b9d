"""Making a candidate from two trees, or from a commit."""

import difflib
from collections.abc import Collection, Sequence

from swe_flywheel.environments.analysis.syntax import changed_functions, code_hash
from swe_flywheel.environments.candidates.private_helpers import without_tests_of_new_helpers
from swe_flywheel.environments.files.deltas import make_delta
from swe_flywheel.environments.files.trees import Tree, store_tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, content, with_changes
from swe_flywheel.environments.patches.unified_diff import changed_line_ranges, lines_only_in
from swe_flywheel.environments.records import Candidate
from swe_flywheel.environments.roles.credentials import is_credential
from swe_flywheel.environments.roles.path_kinds import is_changelog, is_news_fragment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.history import Commit, History
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.infra.storage.blobs import Blobs

_COMPARED_LINES = 200
"""How many of a candidate's changed lines are kept, as hashes, for finding near-duplicates."""
_LONGEST_NOTES = 2000
_MOST_ENTRY_LINES = 200
_ONLY_REWORDED = 0.8
"""A line that is this similar to one that it replaces says nothing new."""


def candidate_from(
    blobs: Blobs, source: str, kind: Kind, snapshot: str, start: Tree, gold: Tree, paths: Sequence[str]
) -> Candidate:
    """Make the candidate that leads from `start` to `gold`, with the hashes that identify its change.

    `snapshot` is the blob of `gold`, and `paths` are the source files that differ.
    """
    # A credential that gold deletes would appear in gold's patch.
    start = with_changes(start, {path: None for path in start.keys() - gold.keys() if is_credential(path, start[path])})
    before = {path: start[path] for path in paths if path in start}
    after = {path: gold[path] for path in paths if path in gold}
    python_files = [path for path in changes_between(before, after) if path.endswith(".py")]
    functions = changed_functions(before, after, python_files)
    locations = [str(TestId.of(path, function.name)) for path, function in functions]

    added = lines_only_in(after, before)
    removed = lines_only_in(before, after)
    line_hashes = {stable_id(0, line)[:8] for line in added} | {stable_id(1, line)[:8] for line in removed}
    # A line that the file has elsewhere too is neither added nor removed, so a synthetic change hashes its edits too.
    edits = True if kind == "commit" else _edits(before, after)
    fingerprint = stable_id(locations or sorted({*before, *after}), added, removed, edits)
    return Candidate(
        source=source,
        kind=kind,
        snapshot=snapshot,
        delta=blobs.put_json(make_delta(gold, start)),
        change=kind,
        focus=next(iter([*locations, *after, *before]), ""),
        fingerprint=fingerprint,
        code=code_hash(functions[0][1].node) if functions else fingerprint,
        lines=tuple(sorted(line_hashes)[:_COMPARED_LINES]),
    )


def _edits(before: Tree, after: Tree) -> list[list[str]]:
    """List each hunk as its old lines, an empty string and its new lines."""
    edits = []
    for path in after:
        old_lines = content(before, path).decode("latin-1").split("\n")
        new_lines = content(after, path).decode("latin-1").split("\n")
        for old, new in changed_line_ranges(content(before, path), content(after, path)):
            edits.append([*old_lines[old.start - 1 : old.stop - 1], "", *new_lines[new.start - 1 : new.stop - 1]])
    return edits


def changelog_entry(start: Tree, committed: Tree, changelogs: Collection[str]) -> list[str]:
    """List the lines that a commit adds to its changelogs. One that only rewords an old line is of another change."""
    before, after = ({path: tree[path] for path in changelogs if path in tree} for tree in (start, committed))
    removed = lines_only_in({path: before[path] for path in after if path in before}, after)[:_MOST_ENTRY_LINES]
    added = lines_only_in(after, before)[:_MOST_ENTRY_LINES]
    return [line for line in added if not difflib.get_close_matches(line, removed, 1, _ONLY_REWORDED)]


def commit_candidate(blobs: Blobs, source: str, history: History, roles: Roles, commit: Commit) -> Candidate:
    """Make the candidate that leads from a commit's parent to the commit.

    The changelog is no part of gold, so what the commit adds to it can describe the task.
    """
    start = history.tree(commit.parent)
    committed = history.tree(commit.hash)
    changed = changes_between(start, committed)
    changelogs = [
        path
        for path in changed
        if (is_changelog(path) and path in start and path in committed) or is_news_fragment(path)
    ]
    without_entry = with_changes(committed, {path: start.get(path) for path in changelogs})
    gold = without_tests_of_new_helpers(start, without_entry, roles)
    entry = changelog_entry(start, committed, changelogs)
    source_files = list(filter(roles.is_code, changed))
    return candidate_from(blobs, source, "commit", store_tree(blobs, gold), start, gold, source_files).but(
        change=commit.message,
        notes="\n".join(entry)[:_LONGEST_NOTES],
        commit=commit.hash,
        version=history.version(commit.hash),
        date=commit.date,
    )
