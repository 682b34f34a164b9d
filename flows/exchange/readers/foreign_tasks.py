"""Tasks that another tool made, admitted as our own are. They keep their statements and their target tests."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.files.trees import Tree, changes_between, store_tree
from swe_flywheel.environments.patches.unified_diff import PatchError, apply_patch
from swe_flywheel.environments.records import Candidate, Rejected, Rejection, Task
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.fetch import Fetched, Location, fetch, locate, project_name
from swe_flywheel.environments.sources.history import is_repository
from swe_flywheel.environments.sources.mining_log import record_visit
from swe_flywheel.flows.exchange.readers.swebench_dialects import in_common_names, statement_of
from swe_flywheel.flows.exchange.rows import Row
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import progress_bar
from swe_flywheel.infra.settings.schema import Kind, SourceSettings
from swe_flywheel.infra.text import printable
from swe_flywheel.verifiers.mining.admission import Given
from swe_flywheel.verifiers.mining.pipeline import AdmissionPipeline
from swe_flywheel.verifiers.mining.stage import source_record
from swe_flywheel.verifiers.rollouts.predictions import patch_bytes

_SMITH_REPOSITORY = re.compile(r"(?:[\w.-]+/)?([\w.-]+?)__([\w.-]+)\.([0-9a-f]{7,40})")
_BATCH = 16


class Foreign(NamedTuple):
    """A row of SWE-bench or of SWE-smith."""

    place: str
    name: str
    repository: str
    commit: str
    patches: tuple[bytes, ...]
    kind: Kind
    """With `commit` the patches mend the tree. With `mutation` they break it."""
    given: Given


class Proposal(NamedTuple):
    place: str
    name: str
    candidate: Candidate
    given: Given


Decision = tuple[str, str, Task | Rejected]
"""The place in the file, the other tool's id, and what became of it."""


def read_foreign(row: Row) -> Foreign:
    row = in_common_names(row)
    name, repository, patch = row.text("instance_id"), row.text("repo").strip(), patch_bytes(row.text("patch"))
    if not (name.strip() and name.isprintable()):
        raise InputError(f"{row.place}: instance_id is empty, or holds a control character")
    statement = printable(statement_of(row).replace("\r\n", "\n")).strip()
    given = Given(statement=statement, targets=frozenset(row.tests("FAIL_TO_PASS")))
    if "test_patch" not in row.fields and (smith := _SMITH_REPOSITORY.fullmatch(repository)):
        return Foreign(row.place, name, f"{smith[1]}/{smith[2]}", smith[3], (patch,), "mutation", given)
    patches = patch_bytes(row.text("test_patch", required=False)), patch
    return Foreign(row.place, name, repository, row.text("base_commit").strip(), patches, "commit", given)


def admit_rows(home: Home, rows: Sequence[Foreign], sources: Sequence[Location]) -> Iterator[Decision]:
    """`sources` stand in for GitHub, for the repositories of their names."""
    by_repository = defaultdict(list)
    for row in rows:
        by_repository[row.repository].append(row)
    for repository, group in by_repository.items():
        try:
            fetched = fetch(home, _location(repository, sources))
        except FlywheelError as error:
            cause = Rejected("the repository cannot be read", f"{error}; give a clone of it with --source")
            yield from ((row.place, row.name, cause) for row in group)
            continue
        proposals = []
        for row in group:
            try:
                proposals.append(Proposal(row.place, row.name, _candidate(home, fetched, row), row.given))
            except Rejected as rejection:
                yield row.place, row.name, rejection
        yield from admit_proposals(home, fetched, proposals, alone=len(by_repository) == 1)


def _location(repository: str, sources: Sequence[Location]) -> Location:
    if named := [one for one in sources if one.repository == project_name(repository)]:
        return named[0]
    on_github = re.fullmatch(r"[\w.-]+/[\w.-]+", repository) and not is_repository(Path(repository))
    return locate(SourceSettings(location=f"https://github.com/{repository}" if on_github else repository))


def _candidate(home: Home, fetched: Fetched, row: Foreign) -> Candidate:
    if not (history := fetched.history) or not (commit := history.find(row.commit)):
        raise Rejected("the commit is not in the repository", f"{fetched.location.shown} has no {row.commit!r}")
    before = after = history.tree(commit)
    try:
        for patch in row.patches:
            after = apply_patch(after, patch)
    except PatchError as error:
        raise Rejected("a patch does not apply", str(error)) from None
    start, gold = (before, after) if row.kind == "commit" else (after, before)
    made = candidate_between(home, fetched, row.kind, start, gold)
    # SWE-smith names each bug after the way in which it was made.
    change = row.name if row.kind == "commit" else row.name.rpartition(".")[2].partition("__")[0]
    return made.but(change=change, version=history.version(commit), date=history.date(commit))


def candidate_between(home: Home, fetched: Fetched, kind: Kind, start: Tree, gold: Tree) -> Candidate:
    if not (paths := list(filter(Roles(fetched.recipe).is_code, changes_between(start, gold)))):
        raise Rejected("the patch changes no code")
    return candidate_from(home.blobs, fetched.location.id, kind, store_tree(home.blobs, gold), start, gold, paths)


def admit_proposals(home: Home, fetched: Fetched, proposals: Sequence[Proposal], alone: bool) -> Iterator[Decision]:
    examiner = AdmissionPipeline(home, on_threads, fetched, source_record(home, fetched, alone), None)
    obstacles, ready = dict[str, Rejected | None](), []
    for one in proposals:
        if not one.candidate.is_historical and (tree := one.candidate.snapshot) not in obstacles:
            found = examiner.baseline(tree, one.candidate.version, one.candidate.date)
            obstacles[tree] = found if isinstance(found, Rejected) else None
        if obstacle := obstacles.get(one.candidate.snapshot):
            yield one.place, one.name, obstacle
        else:
            ready.append(one)
    with progress_bar(f"Admitting tasks of {fetched.location.repository}", len(ready)) as advance:
        for batch in (ready[first : first + _BATCH] for first in range(0, len(ready), _BATCH)):
            given = {one.candidate.fingerprint: one.given for one in batch}
            for one, made in zip(batch, examiner.decide([one.candidate for one in batch], given), strict=True):
                yield one.place, one.name, Rejected(made.reason, made.detail) if isinstance(made, Rejection) else made
            advance(len(batch))
    record_visit(home.store, fetched.location, {}, fetched, None, examiner.log)
