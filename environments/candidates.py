"""Candidate tasks, from fix commits and from mutations of tested code."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from swe_flywheel.environments.history import History
from swe_flywheel.environments.layout import is_source
from swe_flywheel.environments.mutations import Mutation, mutations
from swe_flywheel.environments.outcomes import Recording
from swe_flywheel.environments.patches import lines_only_in
from swe_flywheel.environments.records import Candidate
from swe_flywheel.environments.syntax import changed_functions, definitions
from swe_flywheel.environments.trees import changes_between, content, load_tree, store_tree
from swe_flywheel.infra.blobs import Blobs
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.sandbox.protocol import File


def commit_candidates(blobs: Blobs, source: str, history: History, depth: int) -> Iterator[Candidate]:
    for commit, parent, message in itertools.islice(history.fix_commits(), depth):
        start, gold = history.tree(parent), history.tree(commit)
        paths = list(filter(is_source, changes_between(start, gold)))
        before, after = ({path: tree[path] for path in paths if path in tree} for tree in (start, gold))
        functions = [f"{path}::{function.name}" for path, function in changed_functions(before, after)]
        yield Candidate(
            source=source,
            kind="commit",
            snapshot=store_tree(blobs, gold),
            delta=store_tree(blobs, changes_between(gold, start)),
            change=message,
            focus=next(iter(functions + paths), ""),
            fingerprint=stable_id(paths, functions, lines_only_in(before, after), lines_only_in(after, before)),
            commit=commit,
            version=history.version(commit),
        )


def mutation_candidates(
    blobs: Blobs, source: str, snapshot: str, version: str | None, recording: Recording
) -> Iterator[Candidate]:
    """One mutation for each line that the tests run, taking the functions in turn, in a stable order."""
    tree = load_tree(blobs, snapshot)
    by_function: dict[tuple[str, str], dict[int, Mutation]] = defaultdict(dict)
    for path in sorted(filter(is_source, recording.lines)):
        covered = set(recording.lines[path])
        names = {line: function.name for function in definitions(content(tree, path)) for line in function.lines}
        for mutation in sorted(mutations(content(tree, path)), key=lambda found: stable_seed(found.after)):
            if mutation.line in covered and mutation.line in names:
                by_function[path, names[mutation.line]].setdefault(mutation.line, mutation)
    queues = [
        [(path, name, mutation) for mutation in by_function[path, name].values()]
        for path, name in sorted(by_function, key=stable_seed)
    ]
    for path, name, mutation in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues))):
        yield Candidate(
            source=source,
            kind="mutation",
            snapshot=snapshot,
            delta=store_tree(blobs, {path: File(mutation.applied(tree[path].data), tree[path].mode)}),
            change=mutation.kind,
            focus=f"{path}::{name}",
            fingerprint=stable_id(path, name, mutation.before.strip(), mutation.after.strip()),
            version=version,
        )
