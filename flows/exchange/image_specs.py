"""The names and contents of the images that exports refer to.

A name follows from its task alone, so an export needs no Docker. `images` builds what is described here.
"""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.files.git import Branch, repository_files
from swe_flywheel.environments.files.trees import Tree, in_folder, load_tree, make_archive, tree_digest
from swe_flywheel.flows.exchange.grader_runtime import grader_release
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.standalone.main import PRODUCTS_ARCHIVE, START_ARCHIVE

_OWNER_ONLY = 0o100600


class ImageSpec(NamedTuple):
    """A task's image, which is one layer on the image of its environment."""

    name: str
    case: Case
    branches: Sequence[Branch] = ()
    """Those that the checkout has besides `main`."""

    def files(self, home: Home) -> Tree:
        """Return the agent's checkout, and archives of its files, with which the grader compares a submission."""
        environment = self.case.environment
        visible = visible_tree(home, self.case.task)
        checkout = with_products(home, environment, visible)
        archives = {START_ARCHIVE: visible, PRODUCTS_ARCHIVE: load_tree(home.blobs, environment.products)}
        return {
            **in_folder("work", {**checkout, **repository_files(checkout, self.branches)}),
            **{path.lstrip("/"): File(make_archive(tree), _OWNER_ONLY) for path, tree in archives.items()},
        }


def task_image(home: Home, case: Case) -> ImageSpec:
    """Describe the image that most formats use."""
    return ImageSpec(task_image_name(home, case), case)


def task_image_name(home: Home, case: Case, kind: str = "task") -> str:
    """Name a task's image by what it holds. That is nothing of the checks, so the image outlasts a change to those."""
    contents = stable_id(grader_release(), case.environment.id, tree_digest(visible_tree(home, case.task)))[:8]
    return f"{home.settings.images.repository}:{kind}-{case.task.id}-{contents}"


def environment_image_name(home: Home, case: Case) -> str:
    """Name the image of a task's environment, which adds its dependencies to the grader's image."""
    return f"{home.settings.images.repository}:env-{case.environment.id}-{grader_release()}"


def grader_image_name(home: Home, runtime: str) -> str:
    """Name the image that adds our grader to the image of the sandbox with this `runtime`."""
    return f"{home.settings.images.repository}:grader-{runtime}-{grader_release()}"
