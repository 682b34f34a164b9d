"""Importing a Harbor task that another tool made. This needs Docker.

The task's solution runs in its image. The working folder before that is the starting tree, and afterwards it is gold.
The task's pytest files become the hidden tests, in an environment that we build from the project's own declarations.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.files.trees import (
    MAX_TREE_BYTES,
    Tree,
    in_folder,
    make_archive,
    read_archive,
    read_folder,
    safe_tree,
)
from swe_flywheel.environments.guest.rules.paths import is_leftover
from swe_flywheel.environments.records import Rejected
from swe_flywheel.environments.roles.credentials import remove_credentials
from swe_flywheel.environments.roles.pytest_discovery import runnable_tests
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation, project_name
from swe_flywheel.environments.sources.licences import find_licence
from swe_flywheel.flows.exchange.readers.foreign_tasks import (
    ImportedCandidate,
    ImportOutcome,
    admit_candidates,
    candidate_between,
)
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import WORK, File
from swe_flywheel.infra.settings.sections import SourceSettings
from swe_flywheel.infra.text import one_line, printable, read_user_text, read_user_toml
from swe_flywheel.verifiers.mining.imported import ImportedSpec

_MAX_TEXT_BYTES = 1 << 20
_MAX_ARCHIVE_BYTES = 2 * MAX_TREE_BYTES
_HARNESS_FILES = ("test.sh", "Dockerfile")
"""The files in a task's `tests/` that are Harbor's way of running the tests."""


class _SolvedTask(NamedTuple):
    """A task's working folder, before and after its solution ran."""

    workdir: str
    """The folder's path in the task's image."""
    start: Tree
    solved: Tree


def is_harbor_task(folder: Path) -> bool:
    """Tell whether a folder holds one Harbor task."""
    return (folder / "task.toml").is_file()


def exported_verifier_id(folder: Path) -> str:
    """Return the id of the verifier if we exported this task, and otherwise an empty string."""
    return str(_settings_table(folder, "metadata").get("flywheel_verifier") or "")


def admit_harbor_task(home: Home, folder: Path, is_only_source: bool) -> Iterator[ImportOutcome]:
    """Admit the task in a folder, as a source of its own. Yield its one outcome."""
    try:
        fetched, imported = _read_task(home, folder)
    except Rejected as rejected:
        yield ImportOutcome(str(folder), folder.name, rejected)
    except FlywheelError as error:
        yield ImportOutcome(str(folder), folder.name, Rejected("the Harbor task cannot be built or solved", str(error)))
    else:
        yield from admit_candidates(home, fetched, [imported], is_only_source)


def _settings_table(folder: Path, name: str) -> dict[str, Any]:
    """Return one table of the task's `task.toml`."""
    return dig(read_user_toml(folder / "task.toml", "task's settings", _MAX_TEXT_BYTES), name)


def _read_task(home: Home, folder: Path) -> tuple[FetchedSource, ImportedCandidate]:
    """Turn the task into a source and its one candidate. Raises `Rejected` or `FlywheelError`."""
    instruction = read_user_text(folder / "instruction.md", "instruction", _MAX_TEXT_BYTES).replace("\r\n", "\n")
    tests = safe_tree(read_folder(folder / "tests"))
    if not runnable_tests(in_folder("tests", tests)):
        raise Rejected("the Harbor task has no pytest files", "only a script that writes a reward")
    workdir, start, solved = _solve(home, folder)
    hidden = {path: _relocate_test(path, file, workdir) for path, file in tests.items() if path not in _HARNESS_FILES}
    gold = {**solved, **in_folder("tests", hidden)}

    settings = SourceSettings(location=str(folder))
    location = SourceLocation("folder", str(folder.resolve()), project_name(folder.resolve().name), settings)
    fetched = FetchedSource(location, gold, detect_recipe(gold, settings.recipe), license=find_licence(gold))
    candidate = candidate_between(home, fetched, "commit", start, gold).but(change=folder.name)
    statement = printable(_relocate_paths(instruction, workdir)).strip()
    return fetched, ImportedCandidate(str(folder), folder.name, candidate, ImportedSpec(statement=statement))


def _solve(home: Home, folder: Path) -> _SolvedTask:
    """Run the task's `solve.sh` in its image, with no network. The image is built first unless the task names one."""
    from swe_flywheel.infra.docker_images import (  # Other imports need no Docker client.
        build_image,
        temporary_container,
    )

    if not (folder / "solution/solve.sh").is_file():
        raise Rejected("the Harbor task has no solution")
    settings = _settings_table(folder, "environment")
    image = settings.get("docker_image")
    if not image:
        context = make_archive(safe_tree(read_folder(folder / "environment")))
        image = f"swe-flywheel-import:{digest(context)[:16]}"
        build_image(context, image, network=True)
    solution = {
        path: _with_unix_newlines(path, file) for path, file in safe_tree(read_folder(folder / "solution")).items()
    }
    with temporary_container(str(image), home, "bash /solution/solve.sh") as container:
        workdir = str(settings.get("workdir") or container.working_folder).rstrip("/")
        if not workdir:
            raise Rejected("the Harbor task has no working folder")
        start = _project_tree(container.read(workdir, _MAX_ARCHIVE_BYTES))
        status, output = container.run(make_archive(in_folder("solution", solution)), home.settings.build.seconds)
        if status:
            raise FlywheelError(f"solve.sh, with no network, ended with status {status}: {one_line(output[-300:])}")
        return _SolvedTask(workdir, start, _project_tree(container.read(workdir, _MAX_ARCHIVE_BYTES)))


def _project_tree(archive: bytes) -> Tree:
    """Read an archive of the working folder, less its leftovers and credentials."""
    files = read_archive(archive, _MAX_ARCHIVE_BYTES)
    return remove_credentials({path: file for path, file in files.items() if not is_leftover(path)}).tree


def _with_unix_newlines(path: str, file: File) -> File:
    """Convert a shell script's line endings, which a checkout on Windows may have changed."""
    return file._replace(data=file.data.replace(b"\r\n", b"\n")) if path.endswith(".sh") else file


def _relocate_test(path: str, file: File, workdir: str) -> File:
    """Rewrite a Python test's absolute paths, to `/tests` and to the working folder, for our sandbox."""
    if not path.endswith(".py"):
        return file
    text = re.sub(r"""(?<=["'])/tests\b""", f"{workdir}/tests", file.data.decode("latin-1"))
    return file._replace(data=_relocate_paths(text, workdir).encode("latin-1"))


def _relocate_paths(text: str, workdir: str) -> str:
    """Replace each mention of the task's working folder by ours."""
    return re.sub(rf"(?<![\w/.-]){re.escape(workdir)}(?![\w-])", WORK, text)
