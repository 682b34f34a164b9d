"""Writing and reading a pack: a zip file of some tasks' records and blobs. With it, an export imports exactly.

Its members are `format`, which holds a version number, `tasks/ID.json` for each task, and `blobs/DIGEST`.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import MAX_TREE_BYTES, Tree, load_tree, safe_tree, store_tree
from swe_flywheel.environments.records import Environment, MiningAttempt, Source, Task
from swe_flywheel.environments.roles.credentials import remove_credentials
from swe_flywheel.environments.sources.mining_log import latest_attempts
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.storage.blobs import blob_names_in
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.grading.cases import Case, with_setup
from swe_flywheel.verifiers.records import Verifier

PACK_NAME = "tasks.pack"
"""The pack's name in an exported folder."""
_FORMAT_VERSION = 2
"""From version 2 on, a large tree is an index of parts."""
_MAX_MEMBER_BYTES = 2 * MAX_TREE_BYTES
_ID = re.compile(r"[0-9a-f]{16}")


class PackedTask(Value):
    """All the records of one task in a pack."""

    task: Task
    environment: Environment
    verifiers: list[Verifier]
    """The versions up to the exported one, oldest first."""
    source: Source
    license: str | None

    @property
    def case(self) -> Case:
        """The task with the verifier that was exported."""
        return Case(task=self.task, environment=self.environment, verifier=self.verifiers[-1])

    @property
    def mining_attempt(self) -> MiningAttempt:
        """A record that lists the source, with its licence, in a home that never mined it."""
        settings = {"location": self.source.location}
        return MiningAttempt(
            id=f"{self.source.id}/0", source=self.source.id, settings=settings, request={}, license=self.license
        )

    @property
    def tree_blobs(self) -> set[str]:
        """The blobs of the task's trees and of its environment's."""
        return {self.task.snapshot, self.task.delta, self.environment.snapshot, self.environment.products}


def pack_beside(rows_file: Path) -> Path:
    """Return the path of the pack that belongs to a file of rows."""
    return rows_file.with_name(f"{rows_file.name}.pack")


def is_pack(zip_file: Path) -> bool:
    """Tell whether a zip file has the members of a pack."""
    with zipfile.ZipFile(zip_file) as archive:
        return {name.partition("/")[0] for name in archive.namelist()} >= {"format", "tasks"}


def write_pack(home: Home, cases: Sequence[Case], path: Path) -> None:
    """Write these tasks' records, and every blob that they name."""
    licences = {source: attempt.license for source, attempt in latest_attempts(home.store).items()}
    written_blobs: set[str] = set()
    environments: dict[str, Environment] = {}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("format"), str(_FORMAT_VERSION))
        for case in cases:
            task = case.task
            if case.environment.id not in environments:
                environments[case.environment.id] = _without_credentials(home, case.environment)
            packed = PackedTask(
                task=task,
                environment=environments[case.environment.id],
                verifiers=_versions_to_pack(home, case),
                source=home.store.require(Source, task.source),
                license=licences.get(task.source),
            )
            text = json.dumps(packed.model_dump())
            archive.writestr(zipfile.ZipInfo(f"tasks/{task.id}.json"), text, zipfile.ZIP_DEFLATED)
            # Not every hash in a record names a blob. A pack is useless without these, and `get` says which is lost.
            blobs = {*packed.tree_blobs, task.gold_patch, case.verifier.baseline.passing}
            blobs.update(filter(home.blobs.has, blob_names_in(text) - written_blobs))
            blobs |= home.blobs.parts_of(blobs - written_blobs)
            for name in sorted(blobs - written_blobs):
                archive.writestr(zipfile.ZipInfo(f"blobs/{name}"), home.blobs.get(name))
            written_blobs |= blobs


def _without_credentials(home: Home, environment: Environment) -> Environment:
    """Clean the tree that an environment is built from, since an earlier release stored it with its credentials."""
    tree = load_tree(home.blobs, environment.snapshot)
    cleaned = remove_credentials(tree, environment.recipe.test_files).tree
    return environment if cleaned == tree else environment.but(snapshot=store_tree(home.blobs, cleaned))


def _versions_to_pack(home: Home, case: Case) -> list[Verifier]:
    """List the case's verifier, after those before it that have the same trees. The others' hold credentials.

    The packed task has their setup, so they need none of their own.
    """
    stored = home.store.require(Task, case.task.id)
    versions = []
    for verifier in home.store.find(Verifier, task=stored.id):
        task = with_setup(stored, verifier)
        has_same_trees = (task.snapshot, task.delta) == (case.task.snapshot, case.task.delta)
        if verifier.version < case.verifier.version and has_same_trees:
            versions.append(verifier)
    return [verifier.but(setup=None) for verifier in (*versions, case.verifier)]


def read_pack(home: Home, path: Path, task_ids: set[str] | None = None) -> Iterator[PackedTask]:
    """Yield the pack's tasks, or only those with these ids. Each one's blobs are first copied into the home."""
    try:
        with zipfile.ZipFile(path) as archive:
            if int(_read_member(archive, "format")) > _FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer swe-flywheel; upgrade to import it")
            members = archive.namelist()
            uncopied = {name.removeprefix("blobs/") for name in members if name.startswith("blobs/")}
            for member in members:
                if not member.startswith("tasks/") or (task_ids is not None and Path(member).stem not in task_ids):
                    continue
                text = _read_member(archive, member).decode()
                packed = PackedTask.model_validate(json.loads(text))
                blobs = blob_names_in(text) & uncopied
                _copy_blobs(home, archive, blobs)
                parts = home.blobs.parts_of(blobs) & uncopied
                _copy_blobs(home, archive, parts)
                uncopied -= blobs | parts
                _check_task(home, packed, f"{path}, {member}")
                yield _without_host_settings(packed)
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is no pack of tasks ({type(error).__name__}); export again") from None


def _read_member(archive: zipfile.ZipFile, member: str) -> bytes:
    if archive.getinfo(member).file_size > _MAX_MEMBER_BYTES:
        raise InputError(f"{archive.filename}: {member} is larger than the limit of {_MAX_MEMBER_BYTES >> 20} MB")
    return archive.read(member)


def _copy_blobs(home: Home, archive: zipfile.ZipFile, names: set[str]) -> None:
    """Copy the blobs that the home lacks, or has in a damaged state."""
    for name in names:
        if not home.blobs.is_intact(name):
            data = _read_member(archive, f"blobs/{name}")
            if digest(data) != name:
                raise zipfile.BadZipFile
            home.blobs.put(data)


def _check_task(home: Home, packed: PackedTask, place: str) -> None:
    """Raise `InputError` unless the task is safe to store: ids become folders' names, and trees are written to disk."""
    task, environment = packed.task, packed.environment
    if not _records_belong_together(packed):
        raise InputError(f"{place}: its records do not belong together")
    if not all(map(home.blobs.is_intact, packed.tree_blobs)):
        raise InputError(f"{place}: a tree is missing from the pack; export again")
    trees: list[Tree] = [gold_tree(home, task), starting_tree(home, task)]
    trees += [load_tree(home.blobs, name) for name in (environment.snapshot, environment.products)]
    trees += [dict.fromkeys(verifier.files, File(b"")) for verifier in packed.verifiers]
    if any(safe_tree(tree.items()) != tree for tree in trees):
        raise InputError(f"{place}: a path leads out of its tree")


def _records_belong_together(packed: PackedTask) -> bool:
    """Tell whether the records name each other, and have ids of our form."""
    task = packed.task
    return (
        all(map(_ID.fullmatch, (task.id, packed.environment.id, packed.source.id)))
        and task.environment == packed.environment.id
        and task.source == packed.source.id
        and bool(packed.verifiers)
        and all(verifier.task == task.id and verifier.setup is None for verifier in packed.verifiers)
        and all(verifier.id == f"{task.id}@{verifier.version}" for verifier in packed.verifiers)
    )


def _without_host_settings(packed: PackedTask) -> PackedTask:
    """Drop the exporter's `sandbox.tools` and image. Only the user's own settings may show a folder to a sandbox."""
    recipe = packed.environment.recipe.but(tools=[], base_image=None)
    return packed.but(environment=packed.environment.but(recipe=recipe))
