"""The names of images. They follow from a task alone, so an export needs no Docker."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from swe_flywheel.environments import guest
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case


@cache
def guest_programs() -> dict[str, File]:
    root = Path(guest.__file__).parent
    return {path.relative_to(root).as_posix(): File(path.read_bytes()) for path in sorted(root.rglob("*.py"))}


@cache
def _release() -> str:
    """An export's checks work with the programs of the release that wrote it."""
    return stable_id({path: digest(file.data) for path, file in guest_programs().items()})[:8]


def environment_image(home: Home, case: Case) -> str:
    return f"{home.settings.images.repository}:env-{case.environment.id}-{_release()}"


def task_image(home: Home, case: Case) -> str:
    """It holds nothing of the verifier, so it outlasts hardening."""
    return f"{home.settings.images.repository}:task-{case.task.id}-{_release()}"


def branches_image(home: Home, cases: Sequence[Case]) -> str:
    return f"{home.settings.images.repository}:swesmith-{stable_id([one.verifier.id for one in cases], _release())}"
