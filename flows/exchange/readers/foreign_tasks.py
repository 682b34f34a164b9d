"""Admitting tasks that another tool made, as we admit our own. They keep their statements and their lists of tests."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.files.trees import Tree, store_tree
from swe_flywheel.environments.guest.rules.trees import changes_between, with_changes
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.environments.records import Candidate, Rejected, Rejection, Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sets.benchmarks import announce_benchmarks
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation, fetch, locate, project_name
from swe_flywheel.environments.sources.history import is_repository
from swe_flywheel.environments.sources.mining_log import record_attempt
from swe_flywheel.flows.exchange.readers.swebench_dialects import read_statement, with_swebench_names
from swe_flywheel.flows.exchange.rows import Row
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import activity, progress_bar
from swe_flywheel.infra.settings.sections import Kind, SourceSettings
from swe_flywheel.infra.text import printable
from swe_flywheel.verifiers.mining.imported import ImportedSpec
from swe_flywheel.verifiers.mining.pipeline import AdmissionPipeline
from swe_flywheel.verifiers.mining.stage import source_record
from swe_flywheel.verifiers.rollouts.predictions import patch_bytes

_SWESMITH_REPOSITORY = re.compile(r"(?:[\w.-]+/)?(?P<owner>[\w.-]+?)__(?P<name>[\w.-]+)\.(?P<commit>[0-9a-f]{7,40})")


class ForeignTask(NamedTuple):
    """A row of SWE-bench or of SWE-smith."""

    place: str
    name: str
    """The other tool's id."""
    repository: str
    commit: str
    test_patch: bytes
    patch: bytes
    kind: Kind
    """For `commit` the patch fixes the commit's tree. For `mutation` it brings the bug into it."""
    spec: ImportedSpec
    """The statement and the lists of tests."""


class ImportedCandidate(NamedTuple):
    """Another tool's task whose trees are known, and that has yet to be admitted."""

    place: str
    name: str
    candidate: Candidate
    spec: ImportedSpec


class ImportOutcome(NamedTuple):
    """What became of one task of an import."""

    place: str
    name: str
    """The other tool's id."""
    result: Task | Rejected


def read_foreign_task(row: Row) -> ForeignTask:
    """Read a row of SWE-bench, of one of its relatives, or of SWE-smith. Raises `InputError` if it is malformed."""
    row = with_swebench_names(row)
    name = row.text("instance_id")
    repository = row.text("repo").strip()
    patch = patch_bytes(row.text("patch"))
    if not (name.strip() and name.isprintable()):
        raise InputError(f"{row.place}: instance_id is empty, or holds a control character")
    statement = printable(read_statement(row).replace("\r\n", "\n")).strip()
    targets, guards = (frozenset(row.test_ids(field)) for field in ("FAIL_TO_PASS", "PASS_TO_PASS"))
    spec = ImportedSpec(statement=statement, targets=targets, guards=guards)

    swesmith = _SWESMITH_REPOSITORY.fullmatch(repository)
    if swesmith and "test_patch" not in row.fields:
        repository = f"{swesmith['owner']}/{swesmith['name']}"
        return ForeignTask(row.place, name, repository, swesmith["commit"], b"", patch, "mutation", spec)
    test_patch = patch_bytes(row.text("test_patch", required=False))
    commit = row.text("base_commit").strip()
    return ForeignTask(row.place, name, repository, commit, test_patch, patch, "commit", spec)


def admit_rows(home: Home, rows: Sequence[ForeignTask], sources: Sequence[SourceLocation]) -> Iterator[ImportOutcome]:
    """Fetch each row's repository, and admit its task. `sources` stand in for GitHub repositories of their names."""
    by_repository = defaultdict(list)
    for row in rows:
        by_repository[row.repository].append(row)
    announce_benchmarks(home, map(project_name, by_repository))
    for repository, group in by_repository.items():
        try:
            fetched = fetch(home, _locate_repository(repository, sources))
        except FlywheelError as error:
            unreadable = Rejected("the repository cannot be read", f"{error}; give a clone of it with --source")
            yield from (ImportOutcome(row.place, row.name, unreadable) for row in group)
            continue
        candidates = []
        for row in group:
            try:
                with activity(f"reading {row.name}"):
                    candidate = _row_candidate(home, fetched, row)
                candidates.append(ImportedCandidate(row.place, row.name, candidate, row.spec))
            except Rejected as rejected:
                yield ImportOutcome(row.place, row.name, rejected)
        yield from admit_candidates(home, fetched, candidates, is_only_source=len(by_repository) == 1)


def _locate_repository(repository: str, sources: Sequence[SourceLocation]) -> SourceLocation:
    """Find a row's repository: among the user's sources, on GitHub if it is `owner/name`, or else as a path or URL."""
    for source in sources:
        if source.repository == project_name(repository):
            return source
    is_on_github = re.fullmatch(r"[\w.-]+/[\w.-]+", repository) and not is_repository(Path(repository))
    return locate(SourceSettings(location=f"https://github.com/{repository}" if is_on_github else repository))


def _row_candidate(home: Home, fetched: FetchedSource, row: ForeignTask) -> Candidate:
    """Apply a row's patches to its commit, to get the starting tree and gold. Raises `Rejected`."""
    history = fetched.history
    commit = history.find(row.commit) if history else None
    if not history or not commit:
        raise Rejected(
            "the commit is not in the repository", f"{fetched.location.public_address} has no {row.commit!r}"
        )
    original = history.tree(commit)
    try:
        with_tests = apply_patch(original, row.test_patch)
        patched = apply_patch(with_tests, row.patch)
    except PatchError as error:
        raise Rejected("a patch does not apply", str(error)) from None
    if row.kind == "commit":
        # A helper that the tests add to the shipped code is no part of the fix, and no patch could guess it.
        is_code = Roles(fetched.recipe).is_code
        helpers = {path: file for path, file in changes_between(original, with_tests).items() if is_code(path)}
        candidate = candidate_between(home, fetched, row.kind, start=with_changes(original, helpers), gold=patched)
        change = row.name
    else:
        candidate = candidate_between(home, fetched, row.kind, start=patched, gold=original)
        change = row.name.rpartition(".")[2].partition("__")[0]  # SWE-smith names a bug after the way it was made.
    return candidate.but(change=change, version=history.version(commit), date=history.date(commit))


def candidate_between(home: Home, fetched: FetchedSource, kind: Kind, start: Tree, gold: Tree) -> Candidate:
    """Store a pair of trees as a candidate. Raises `Rejected` if their code is the same."""
    changed_code = list(filter(Roles(fetched.recipe).is_code, changes_between(start, gold)))
    if not changed_code:
        raise Rejected("the patch changes no code")
    snapshot = store_tree(home.blobs, gold)
    return candidate_from(home.blobs, fetched.location.id, kind, snapshot, start, gold, changed_code)


def admit_candidates(
    home: Home, fetched: FetchedSource, candidates: Sequence[ImportedCandidate], is_only_source: bool
) -> Iterator[ImportOutcome]:
    """Put one source's candidates through admission, and record that as an attempt to mine the source.

    `is_only_source` says that the import has no other source, which decides how its tasks are split.
    """
    record_attempt(home.store, fetched.location, {}, fetched, None, None, finished=False)
    pipeline = AdmissionPipeline(home, on_threads, fetched, source_record(home, fetched, is_only_source), None)
    unusable_trees = _measure_shared_trees(pipeline, [imported.candidate for imported in candidates])
    admissible = []
    for imported in candidates:
        if rejected := unusable_trees.get(imported.candidate.snapshot):
            yield ImportOutcome(imported.place, imported.name, rejected)
        else:
            admissible.append(imported)
    title = f"Importing tasks of {fetched.location.repository}"
    specs = {imported.candidate: imported.spec for imported in admissible}
    decisions = pipeline.decide((imported.candidate for imported in admissible), specs)
    with progress_bar(title, len(admissible), pipeline.tally.summary) as advance:
        for imported, decision in zip(admissible, decisions, strict=True):
            advance(1)
            result = Rejected(decision.reason, decision.detail) if isinstance(decision, Rejection) else decision
            yield ImportOutcome(imported.place, imported.name, result)
    record_attempt(home.store, fetched.location, {}, fetched, None, pipeline.log)


def _measure_shared_trees(pipeline: AdmissionPipeline, candidates: Sequence[Candidate]) -> dict[str, Rejected]:
    """Measure the baseline of each gold tree that mutations share. Return why any has none, by the tree's blob."""
    measured = set()
    unusable = {}
    for candidate in candidates:
        if not candidate.is_historical and candidate.snapshot not in measured:
            measured.add(candidate.snapshot)
            baseline = pipeline.prepare_baseline(candidate.snapshot, candidate.version, candidate.date)
            if isinstance(baseline, Rejected):
                unusable[candidate.snapshot] = baseline
    return unusable
