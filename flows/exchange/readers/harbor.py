"""A Harbor task that another tool made, as a starting tree and a gold tree. That takes Docker."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.files.trees import (
    MAX_TREE_BYTES,
    Tree,
    checked,
    make_archive,
    read_archive,
    read_folder,
    under,
)
from swe_flywheel.environments.records import Rejected
from swe_flywheel.environments.roles.credentials import cleaned
from swe_flywheel.environments.roles.path_kinds import is_leftover, runnable_tests
from swe_flywheel.environments.sources.fetch import Fetched, Location, project_name
from swe_flywheel.environments.sources.licences import find_licence
from swe_flywheel.flows.exchange.readers.foreign_tasks import Decision, Proposal, admit_proposals, candidate_between
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import WORK, File
from swe_flywheel.infra.settings.schema import SourceSettings
from swe_flywheel.infra.text import one_line, printable, read_user_text, read_user_toml
from swe_flywheel.verifiers.mining.admission import Given

_MAX_TEXT_BYTES = 1 << 20


def task_settings(folder: Path) -> dict[str, Any]:
    return read_user_toml(folder / "task.toml", "task's settings", _MAX_TEXT_BYTES)


def admit_folder(home: Home, folder: Path, alone: bool) -> Iterator[Decision]:
    """Its pytest files become the hidden tests, in an environment that we build from the project's declarations."""
    try:
        statement = read_user_text(folder / "instruction.md", "instruction", _MAX_TEXT_BYTES).replace("\r\n", "\n")
        place, start, gold = _trees(home, folder)
        settings = SourceSettings(location=str(folder))
        location = Location("folder", str(folder.resolve()), project_name(folder.resolve().name), settings)
        fetched = Fetched(location, gold, declare(gold, settings.recipe), license=find_licence(gold))
        candidate = candidate_between(home, fetched, "commit", start, gold).but(change=folder.name)
    except Rejected as rejection:
        yield str(folder), folder.name, rejection
    except FlywheelError as error:
        yield str(folder), folder.name, Rejected("the Harbor task cannot be built or solved", str(error))
    else:
        given = Given(statement=printable(_moved(statement, place)).strip())
        yield from admit_proposals(home, fetched, [Proposal(str(folder), folder.name, candidate, given)], alone)


def _trees(home: Home, folder: Path) -> tuple[str, Tree, Tree]:
    from swe_flywheel.infra import docker_images as containers

    tests = checked(read_folder(folder / "tests"))
    if not runnable_tests(under("tests", tests)):
        raise Rejected("the Harbor task has no pytest files", "only a script that writes a reward")
    if not (folder / "solution/solve.sh").is_file():
        raise Rejected("the Harbor task has no solution")
    environment = dig(task_settings(folder), "environment")
    if not (image := environment.get("docker_image")):
        context = make_archive(checked(read_folder(folder / "environment")))
        containers.build_image(context, image := f"swe-flywheel-import:{digest(context)[:16]}", network=True)
    solution = {path: _with_unix_lines(path, one) for path, one in checked(read_folder(folder / "solution")).items()}
    with containers.throwaway(str(image), home, "bash /solution/solve.sh") as container:
        if (place := str(environment.get("workdir") or container.working_folder).rstrip("/")) == "":
            raise Rejected("the Harbor task has no working folder")
        start = _project(container.read(place, 2 * MAX_TREE_BYTES))
        status, output = container.run(make_archive(under("solution", solution)), home.settings.build.seconds)
        if status:
            raise FlywheelError(f"solve.sh, with no network, ended with status {status}: {one_line(output[-300:])}")
        gold = _project(container.read(place, 2 * MAX_TREE_BYTES))
    hidden = {
        path: _relocated(path, one, place) for path, one in tests.items() if path not in ("test.sh", "Dockerfile")
    }
    return place, start, gold | under("tests", hidden)


def _project(archive: bytes) -> dict[str, File]:
    files = read_archive(archive, 2 * MAX_TREE_BYTES)
    return dict(cleaned({path: file for path, file in files.items() if not is_leftover(path)}).tree)


def _with_unix_lines(path: str, file: File) -> File:
    return file._replace(data=file.data.replace(b"\r\n", b"\n")) if path.endswith(".sh") else file


def _relocated(path: str, file: File, place: str) -> File:
    if not path.endswith(".py"):
        return file
    text = _moved(re.sub(r"""(?<=["'])/tests\b""", f"{place}/tests", file.data.decode("latin-1")), place)
    return file._replace(data=text.encode("latin-1"))


def _moved(text: str, place: str) -> str:
    return re.sub(rf"(?<![\w/.-]){re.escape(place)}(?![\w-])", WORK, text)
