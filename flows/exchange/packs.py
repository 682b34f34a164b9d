"""A pack: the records and blobs of some tasks, in a zip file. With it, an export imports exactly."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import MAX_TREE_BYTES, Tree, checked, load_tree
from swe_flywheel.environments.records import Environment, MiningAttempt, Source, Task
from swe_flywheel.environments.sources.mining_log import latest_visits
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.storage.blobs import names_in
from swe_flywheel.infra.storage.store import Value
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Verifier

PACK = "tasks.pack"
_FORMAT = 1
_ID = re.compile(r"[0-9a-f]{16}")


class Packed(Value):
    task: Task
    environment: Environment
    verifiers: list[Verifier]
    source: Source
    license: str | None

    @property
    def case(self) -> Case:
        return Case(task=self.task, environment=self.environment, verifier=self.verifiers[-1])

    @property
    def visit(self) -> MiningAttempt:
        settings = {"location": self.source.location}
        return MiningAttempt(
            id=f"{self.source.id}/0", source=self.source.id, settings=settings, request={}, license=self.license
        )


def pack_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.pack")


def write_pack(home: Home, cases: Sequence[Case], path: Path) -> None:
    visits, written = latest_visits(home.store), set[str]()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("format"), str(_FORMAT))
        for case in cases:
            versions = [
                one for one in home.store.find(Verifier, task=case.task.id) if one.version <= case.verifier.version
            ]
            source, visit = home.store.require(Source, case.task.source), visits.get(case.task.source)
            about = {"verifiers": versions, "source": source, "license": visit and visit.license}
            text = json.dumps(Packed(task=case.task, environment=case.environment, **about).model_dump())
            archive.writestr(zipfile.ZipInfo(f"tasks/{case.task.id}.json"), text, zipfile.ZIP_DEFLATED)
            # Not every hash names a blob. But without these the pack is useless, and `get` says which is lost.
            needed = {case.task.snapshot, case.task.delta, case.task.gold_patch, case.verifier.baseline.passing}
            needed |= {case.environment.snapshot, case.environment.products}
            for name in sorted(needed.union(filter(home.blobs.has, names_in(text) - written)) - written):
                archive.writestr(zipfile.ZipInfo(f"blobs/{name}"), home.blobs.get(name))
                written.add(name)


def read_pack(home: Home, path: Path, wanted: set[str] | None = None) -> Iterator[Packed]:
    """Each task's blobs are in the home by the time that it is yielded."""
    try:
        with zipfile.ZipFile(path) as archive:
            if int(_read(archive, "format")) > _FORMAT:
                raise InputError(f"{path} was written by a newer swe-flywheel; upgrade to import it")
            uncopied = {name.removeprefix("blobs/") for name in archive.namelist() if name.startswith("blobs/")}
            for member in (one for one in archive.namelist() if one.startswith("tasks/")):
                if wanted is None or Path(member).stem in wanted:
                    packed = Packed.model_validate(json.loads(text := _read(archive, member).decode()))
                    _copy_blobs(home, archive, names := names_in(text) & uncopied)
                    uncopied -= names
                    yield _confirmed(home, packed, f"{path}, {member}")
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is no pack of tasks ({type(error).__name__}); export again") from None


def _read(archive: zipfile.ZipFile, member: str) -> bytes:
    if archive.getinfo(member).file_size > 2 * MAX_TREE_BYTES:
        raise InputError(f"{archive.filename}: {member} is larger than the limit of {MAX_TREE_BYTES >> 19} MB")
    return archive.read(member)


def _copy_blobs(home: Home, archive: zipfile.ZipFile, names: set[str]) -> None:
    for name in names:
        if not home.blobs.is_whole(name):
            if digest(data := _read(archive, f"blobs/{name}")) != name:
                raise zipfile.BadZipFile
            home.blobs.put(data)


def _confirmed(home: Home, packed: Packed, place: str) -> Packed:
    """Ids become the names of folders, and trees are written to disk, so another's are checked first."""
    task, environment = packed.task, packed.environment
    linked = (task.environment, task.source) == (environment.id, packed.source.id)
    numbered = [one.id for one in packed.verifiers] == [f"{task.id}@{one.version}" for one in packed.verifiers]
    own = packed.verifiers and all(one.task == task.id for one in packed.verifiers)
    if not (linked and numbered and own and all(map(_ID.fullmatch, (task.id, environment.id, packed.source.id)))):
        raise InputError(f"{place}: its records do not belong together")
    if not all(map(home.blobs.is_whole, {task.snapshot, task.delta, environment.snapshot, environment.products})):
        raise InputError(f"{place}: a tree is missing from the pack; export again")
    trees: list[Tree] = [gold_tree(home, task), starting_tree(home, task)]
    trees += [load_tree(home.blobs, name) for name in (environment.snapshot, environment.products)]
    trees += [dict.fromkeys(one.files, File(b"")) for one in packed.verifiers]
    if any(checked(tree.items()) != tree for tree in trees):
        raise InputError(f"{place}: a path leads out of its tree")
    # Only the user's own settings may show a folder of this machine to a sandbox.
    return packed.but(environment=environment.but(recipe=environment.recipe.but(tools=[], base_image=None)))
