"""The names and contents of the images that exports refer to.

A name follows from its task alone, so an export needs no Docker. `images` builds what is described here.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments import guest
from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.files.git import repository_files
from swe_flywheel.environments.files.trees import Tree, in_folder, make_archive
from swe_flywheel.environments.guest.standalone.main import START_ARCHIVE
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case


class ImageSpec(NamedTuple):
    """An image to build, as one layer on the image of its tasks' environment."""

    name: str
    cases: Sequence[Case]
    """The tasks that run in it. They share one environment."""
    files: Callable[[Home, Sequence[Case]], Tree]
    """Makes the layer's files for those tasks, by their paths from the root."""
    can_grade: bool
    """The exported verifier runs in it, so gold can be graded there."""


def task_images(home: Home, cases: Sequence[Case]) -> list[ImageSpec]:
    """Describe an image for each task, with its starting tree. Every format that runs our verifier uses these."""
    return [ImageSpec(task_image_name(home, case), [case], _task_files, can_grade=True) for case in cases]


def _task_files(home: Home, cases: Sequence[Case]) -> Tree:
    """Return the agent's checkout, and an archive of the same tree with which the verifier compares a submission."""
    (case,) = cases
    start = with_products(home, case.environment, visible_tree(home, case.task))
    return in_folder("work", {**start, **repository_files(start)}) | {
        START_ARCHIVE.lstrip("/"): File(make_archive(start))
    }


def task_image_name(home: Home, case: Case) -> str:
    """Name a task's image. The image holds nothing of the verifier, so it outlasts hardening."""
    return f"{home.settings.images.repository}:task-{case.task.id}-{guest_release()}"


def environment_image_name(home: Home, case: Case) -> str:
    """Name the image of a task's environment, which holds its dependencies and the guest package."""
    return f"{home.settings.images.repository}:env-{case.environment.id}-{guest_release()}"


@cache
def guest_sources() -> dict[str, File]:
    """Return all modules of the guest package, by their paths inside it."""
    root = Path(guest.__file__).parent
    return {path.relative_to(root).as_posix(): File(path.read_bytes()) for path in sorted(root.rglob("*.py"))}


@cache
def guest_release() -> str:
    """Hash the guest package. Image names include this, since exported checks need the programs of their release."""
    return stable_id({path: digest(file.data) for path, file in guest_sources().items()})[:8]
