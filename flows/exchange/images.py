"""Building and pushing the images that exports name. A task's is its environment's, and its starting tree."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.environments.builds.builder import installed_folder, steadying_variables, with_products
from swe_flywheel.environments.builds.guest_files import guest_variables, sandbox_for
from swe_flywheel.environments.execution.checkout import visible_tree
from swe_flywheel.environments.files.git import history_of
from swe_flywheel.environments.files.trees import Tree, make_archive, read_folder, under
from swe_flywheel.environments.guest.standalone.main import START
from swe_flywheel.environments.guest.standalone.run_unprivileged import VARIABLES
from swe_flywheel.flows.exchange.image_names import branches_image, environment_image, guest_programs, task_image
from swe_flywheel.flows.exchange.verifier_archive import GRADE, checks_archive, wall_seconds
from swe_flywheel.flows.exchange.writers import swesmith
from swe_flywheel.infra import docker_images as containers
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.sandbox.docker.sandbox import DockerSandbox
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.sandbox.wire import FIXED_VARIABLES
from swe_flywheel.infra.text import choice, one_line, some
from swe_flywheel.verifiers.grading.cases import Case, active_cases

_GRADE = b"""#!/bin/sh
exec python3 -I -S -X utf8 -c "import sys; sys.path.insert(0, '/flywheel')
from flywheel_guest.standalone.main import command; command()" "$@"
"""
_LINK = "import sys; sys.path.insert(0, '/flywheel'); from flywheel_guest.runtime.services import *; link_downloads()"


class ImagesResult(TypedDict):
    images: list[str]
    failed: dict[str, str]


def build_set_images(home: Home, set_name: str, format_name: str, check: bool) -> ImagesResult:
    return build_images(home, [order._replace(check=check) for order in _orders(home, set_name, format_name)])


def push_set_images(home: Home, set_name: str, format_name: str) -> ImagesResult:
    return push_images([order.name for order in _orders(home, set_name, format_name)])


def _orders(home: Home, set_name: str, format_name: str) -> list["ImageRequest"]:
    format_name = choice(format_name, ("swebench", "swesmith", "harbor", "verifiers"), "format with images")
    return orders_for(home, active_cases(home.store, set_name), format_name == "swesmith")


class ImageRequest(NamedTuple):
    name: str
    cases: Sequence[Case]
    branches: bool = False
    """As SWE-smith wants it: gold's tree, and a branch for each task."""
    check: bool = False


def orders_for(home: Home, cases: Sequence[Case], branches: bool) -> list[ImageRequest]:
    if branches:
        return [ImageRequest(branches_image(home, group), group, True) for group in swesmith.groups(cases)[0]]
    return [ImageRequest(task_image(home, case), [case]) for case in cases]


def build_images(home: Home, orders: Sequence[ImageRequest]) -> ImagesResult:
    """One that cannot be built does not stop the others."""
    settings = home.settings.model_copy(
        update={"sandbox": home.settings.sandbox.model_copy(update={"backend": "docker"})}
    )
    docker = Home(home.path, settings)
    _ = docker.sandbox  # With no engine, say so once.
    firsts = list({one.cases[0].environment.id: one.cases[0] for one in orders}.values())
    causes = with_progress("Building environments", on_threads(docker, _build_environment, firsts), len(firsts))
    broken = {case.environment.id: cause for case, cause in zip(firsts, causes, strict=True) if cause}
    failed = {one.name: broken[one.cases[0].environment.id] for one in orders if one.cases[0].environment.id in broken}
    due = [one for one in orders if one.name not in failed]
    for order, cause in zip(
        due, with_progress("Building images", on_threads(docker, _build, due), len(due)), strict=True
    ):
        failed |= {order.name: cause} if cause else {}
    return {"images": [one.name for one in orders if one.name not in failed], "failed": failed}


def push_images(names: Sequence[str]) -> ImagesResult:
    if names and "/" not in names[0].rpartition(":")[0]:
        raise InputError("images.repository names no registry or account; set it, build again, and export again")
    if missing := [name for name in names if not containers.has_image(name)]:
        raise FlywheelError(f"{some(missing)} has not been built; run `flywheel images build` first")
    for name in with_progress("Pushing", iter(names), len(names)):
        containers.push_image(name)
    return {"images": list(names), "failed": {}}


def _build_environment(home: Home, case: Case) -> str | None:
    if containers.has_image(name := environment_image(home, case)):
        return None
    try:
        recipe, sandbox = case.environment.recipe, sandbox_for(home, case.environment.recipe)
        assert isinstance(sandbox, DockerSandbox)
        own = guest_variables(sandbox, recipe)
        files = under("env", dict(read_folder(installed_folder(home, case.environment))))
        files |= under("flywheel/flywheel_guest", guest_programs()) | {
            GRADE[1:]: File(_GRADE, 0o100755),
            VARIABLES[1:]: File(json.dumps(FIXED_VARIABLES | steadying_variables(recipe) | own).encode()),
            "testbed": File(b"/work", SYMLINK),
        }
        variables = {name: FIXED_VARIABLES[name] for name in ("LANG", "TZ")} | own
        _build_on(sandbox.image, name, files, *_declared(variables), "ENTRYPOINT []", 'CMD ["sh"]', "WORKDIR /work")
    except FlywheelError as error:
        return str(error)
    return None


def _declared(variables: dict[str, str]) -> Iterator[str]:
    """A Dockerfile has no way to write a line break in a value. The checks still get those."""
    for name, value in variables.items():
        if "\n" not in value:
            escaped = "".join(f"\\{one}" if one in '\\"$' else one for one in value)
            yield f'ENV {name}="{escaped}"'


def _build(home: Home, order: ImageRequest) -> str | None:
    case = order.cases[0]
    try:
        if not containers.has_image(order.name):
            start = with_products(home, case.environment, visible_tree(home, case.task))
            if order.branches:
                files = under("work", swesmith.repository(home, order.cases))
            else:
                files = under("work", {**start, **history_of(start)}) | {START[1:]: File(make_archive(start))}
            link = ["RUN " + json.dumps(["python3", "-I", "-S", "-B", "-c", _LINK])]
            _build_on(
                environment_image(home, case), order.name, files, *link * (case.environment.recipe.runner != "pytest")
            )
        return _gold_fault(home, case) if order.check and not order.branches else None
    except FlywheelError as error:
        return str(error)


def _build_on(base: str, name: str, files: Tree, *instructions: str) -> None:
    dockerfile = "\n".join([f"FROM {base}", "USER root", "ADD files.tar /", *instructions, ""])
    context = {"Dockerfile": File(dockerfile.encode()), "files.tar": File(make_archive(files))}
    containers.build_image(make_archive(context), name, network=False)


def _gold_fault(home: Home, case: Case) -> str | None:
    """The image may have another system than the one in which the task was admitted."""
    status, output = grade_in_image(home, case, home.blobs.get(case.verifier.reference))
    told = [line for line in output.splitlines() if not line.startswith("PASSED")]
    return f"gold does not pass in the image: {one_line(' '.join(told[-3:]))}" if status else None


def grade_in_image(home: Home, case: Case, patch: bytes) -> tuple[int, str]:
    files = {"checks": File(checks_archive(home, case), 0o100600), "patch": File(patch)}
    apply = "git apply --whitespace=nowarn /patch && rm /patch && " if patch else ""
    with containers.throwaway(task_image(home, case), home, f"{apply}{GRADE} /checks") as container:
        return container.run(make_archive(files), wall_seconds(case))
