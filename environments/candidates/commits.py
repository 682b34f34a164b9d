"""Making a candidate from two trees, and the candidates that a history holds."""

from collections.abc import Iterable

from swe_flywheel.environments.analysis.syntax import changed_functions, code_hash
from swe_flywheel.environments.files.deltas import make_delta
from swe_flywheel.environments.files.trees import Tree, changes_between, content, store_tree, with_changes
from swe_flywheel.environments.patches.unified_diff import hunks, lines_only_in
from swe_flywheel.environments.records import Candidate
from swe_flywheel.environments.roles.credentials import is_credential
from swe_flywheel.environments.roles.path_kinds import is_changelog, is_news_fragment
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.history import Commit, History
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.infra.storage.blobs import Blobs

_COMPARED_LINES, _LONGEST_NOTES = 200, 2000


def candidate_from(
    blobs: Blobs, source: str, kind: Kind, snapshot: str, start: Tree, gold: Tree, paths: Iterable[str]
) -> Candidate:
    """`paths` are the source files that differ."""
    # A credential that gold deletes would stand in gold's patch.
    start = with_changes(start, {path: None for path in start.keys() - gold.keys() if is_credential(path, start[path])})
    before, after = ({path: tree[path] for path in paths if path in tree} for tree in (start, gold))
    functions = changed_functions(
        before, after, [path for path in changes_between(before, after) if path.endswith(".py")]
    )
    names = [f"{path}::{function.name}" for path, function in functions]
    added, removed = lines_only_in(after, before), lines_only_in(before, after)
    lines = sorted({stable_id(sign, line)[:8] for sign, side in enumerate((added, removed)) for line in side})
    # Lines that stand elsewhere in the file too are in neither list, so a synthetic task adds its edits.
    delta = blobs.put_json(make_delta(gold, start))
    fingerprint = stable_id(
        names or sorted({*before, *after}), added, removed, kind == "commit" or _edits(before, after)
    )
    return Candidate(
        source=source,
        kind=kind,
        snapshot=snapshot,
        delta=delta,
        change=kind,
        focus=next(iter([*names, *after, *before]), ""),
        fingerprint=fingerprint,
        code=code_hash(functions[0][1].node) if functions else fingerprint,
        lines=tuple(lines[:_COMPARED_LINES]),
    )


def _edits(before: Tree, after: Tree) -> list[list[str]]:
    found = []
    for path in after:
        old, new = (content(tree, path).decode("latin-1").split("\n") for tree in (before, after))
        for gone, come in hunks(content(before, path), content(after, path)):
            found.append([*old[gone.start - 1 : gone.stop - 1], "", *new[come.start - 1 : come.stop - 1]])
    return found


def commit_candidate(blobs: Blobs, source: str, history: History, roles: Roles, commit: Commit) -> Candidate:
    """The changelog is no part of gold. What the commit adds to it can then describe the task."""
    start, whole = history.tree(commit.parent), history.tree(commit.hash)
    changed = changes_between(start, whole)
    news = [p for p in changed if (is_changelog(p) and p in start and p in whole) or is_news_fragment(p)]
    gold = with_changes(whole, {path: start.get(path) for path in news})
    paths = list(filter(roles.is_code, changed))
    return candidate_from(blobs, source, "commit", store_tree(blobs, gold), start, gold, paths).but(
        change=commit.message,
        notes="\n".join(lines_only_in({path: whole[path] for path in news if path in whole}, start))[:_LONGEST_NOTES],
        commit=commit.hash,
        version=history.version(commit.hash),
        date=commit.date,
    )
