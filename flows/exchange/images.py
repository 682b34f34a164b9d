"""Building and pushing the Docker images that exports name. Each is one layer on the image of its environment."""

import json
import re
import threading
from collections.abc import Iterator, Sequence

from typing_extensions import TypedDict

from swe_flywheel.environments.builds.builder import installed_folder
from swe_flywheel.environments.builds.guest_files import guest_variables, sandbox_for
from swe_flywheel.environments.files.trees import Tree, in_folder, make_archive, read_folder
from swe_flywheel.environments.guest.runtime import services
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.flows.exchange.grader_runtime import GRADE_COMMAND, IMPORT_GRADER, PYTHON_COMMAND, runtime_files
from swe_flywheel.flows.exchange.harness_commands import grading_timeout
from swe_flywheel.flows.exchange.image_specs import ImageSpec, environment_image_name, grader_image_name
from swe_flywheel.flows.exchange.writers.formats import FORMATS
from swe_flywheel.infra.docker_images import build_image, has_image, push_image, temporary_container
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.sandbox.docker.sandbox import DockerSandbox
from swe_flywheel.infra.sandbox.protocol import SYMLINK, WORK, File
from swe_flywheel.infra.sandbox.wire import FIXED_VARIABLES
from swe_flywheel.infra.text import join_first_few, one_line, parse_choice
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.standalone.checks import checks_archive
from swe_flywheel.verifiers.standalone.main import SANDBOX_FILE

_LINK_DOWNLOADS = f"from {services.__name__} import link_downloads; link_downloads()"
_grader_image_lock = threading.Lock()


class ImagesResult(TypedDict):
    """The outcome of building or pushing a set's images."""

    images: list[str]
    """The names of those that are ready."""
    failed: dict[str, str]
    """Why each other one is not, by its name."""


def build_set_images(home: Home, set_name: str, format_name: str, check: bool) -> ImagesResult:
    """Build the images that the format needs for a set's active tasks. With `check`, grade gold in each.

    An image that cannot be built does not stop the others.
    """
    specs = _specs_for(home, set_name, format_name)
    home = _with_docker(home)
    broken_environments = _build_environments(home, specs)
    failed = {}
    buildable = []
    for spec in specs:
        if cause := broken_environments.get(spec.case.environment.id):
            failed[spec.name] = cause
        else:
            buildable.append(spec)
    causes = on_threads(home, _build_and_check, [(spec, check) for spec in buildable])
    for spec, cause in zip(buildable, with_progress("Building images", causes, len(buildable)), strict=True):
        if cause:
            failed[spec.name] = cause
    return {"images": [spec.name for spec in specs if spec.name not in failed], "failed": failed}


def push_set_images(home: Home, set_name: str, format_name: str) -> ImagesResult:
    """Push the images that `build_set_images` built to `images.repository`."""
    names = [spec.name for spec in _specs_for(home, set_name, format_name)]
    if names and "/" not in home.settings.images.repository:
        raise InputError("images.repository names no registry or account; set it, build again, and export again")
    if missing := [name for name in names if not has_image(name)]:
        raise FlywheelError(f"{join_first_few(missing)} has not been built; run `flywheel images build` first")
    for name in with_progress("Pushing", iter(names), len(names)):
        push_image(name)
    return {"images": names, "failed": {}}


def grade_in_image(home: Home, image: ImageSpec, patch: bytes) -> tuple[int, str]:
    """Grade a patch with the exported verifier, in a new container. Return its exit status and its output."""
    files = {"checks": File(checks_archive(home, image.case), 0o100600), "patch": File(patch)}
    command = f"{GRADE_COMMAND} /checks"
    if patch:
        command = f"git apply --whitespace=nowarn /patch && rm /patch && {command}"
    with temporary_container(image.name, home, command) as container:
        return container.run(make_archive(files), grading_timeout(image.case))


def _specs_for(home: Home, set_name: str, format_name: str) -> list[ImageSpec]:
    image_by_format = {name: export_format.image for name, export_format in FORMATS.items() if export_format.image}
    describe_image = image_by_format[parse_choice(format_name, image_by_format, "format with images")]
    return [describe_image(home, case) for case in active_cases(home.store, set_name)]


def _with_docker(home: Home) -> Home:
    """Open the same home on the Docker back end. Raise here, once, if no engine answers."""
    sandbox_settings = home.settings.sandbox.model_copy(update={"backend": "docker"})
    docker_home = Home(home.path, home.settings.model_copy(update={"sandbox": sandbox_settings}))
    _ = docker_home.sandbox
    return docker_home


def _build_environments(home: Home, specs: Sequence[ImageSpec]) -> dict[str, str]:
    """Build each environment's image once. Return why any could not be built, by the environment's id."""
    cases = {spec.case.environment.id: spec.case for spec in specs}
    causes = with_progress("Building environments", on_threads(home, _build_environment, [*cases.values()]), len(cases))
    return {environment: cause for environment, cause in zip(cases, causes, strict=True) if cause}


def _build_environment(home: Home, case: Case) -> str | None:
    """Build the image of a task's environment, unless it exists. Return the cause if that fails."""
    name = environment_image_name(home, case)
    if has_image(name):
        return None
    recipe = case.environment.recipe
    try:
        sandbox = sandbox_for(home, recipe)
        assert isinstance(sandbox, DockerSandbox)
        agent_variables = {key: FIXED_VARIABLES[key] for key in ("LANG", "TZ")} | guest_variables(sandbox, recipe)
        agent_variables["PATH"] = workspace_last(agent_variables["PATH"])
        files = {
            **in_folder("env", dict(read_folder(installed_folder(home, case.environment)))),
            "testbed": File(b"/work", SYMLINK),
        }
        instructions = [*_env_instructions(agent_variables), "ENTRYPOINT []", 'CMD ["sh"]', "WORKDIR /work"]
        _add_layer(_build_grader_image(home, sandbox), name, files, instructions)
    except FlywheelError as error:
        return str(error)
    return None


def workspace_last(path: str) -> str:
    """Move the workspace's folders to the end of a `PATH`, so that no patch can replace a program that root runs."""
    return ":".join(sorted(path.split(":"), key=lambda folder: folder.startswith(f"{WORK}/")))


def _build_grader_image(home: Home, sandbox: DockerSandbox) -> str:
    """Add our grader to the sandbox's image, once for all the environments that are built on it. Return the name."""
    name = grader_image_name(home, sandbox.runtime)
    with _grader_image_lock:
        if not has_image(name):
            description = {"runtime": sandbox.runtime, "version": sandbox.version, "variables": sandbox.variables}
            files = {**runtime_files(), SANDBOX_FILE.lstrip("/"): File(json.dumps(description).encode())}
            # Importing it shows that it starts there, and leaves its bytecode.
            _add_layer(sandbox.image, name, files, [_run_instruction(IMPORT_GRADER)])
    return name


def _run_instruction(code: str) -> str:
    """Return the Dockerfile line that runs Python code with the grader's interpreter."""
    return f"RUN {json.dumps([PYTHON_COMMAND, '-c', code])}"


def _env_instructions(variables: dict[str, str]) -> Iterator[str]:
    """Yield an `ENV` line for each variable. A Dockerfile cannot hold a line break, so only the checks get those."""
    for name, value in variables.items():
        if "\n" not in value:
            escaped = re.sub(r'([\\"$])', r"\\\1", value)
            yield f'ENV {name}="{escaped}"'


def _build_and_check(home: Home, job: tuple[ImageSpec, bool]) -> str | None:
    """Build an image unless it exists, and grade gold in it if that is asked for. Return the cause if either fails."""
    spec, check = job
    case = spec.case
    try:
        if not has_image(spec.name):
            instructions = []
            if not Roles(case.environment.recipe).language.prebuilt:
                instructions.append(_run_instruction(_LINK_DOWNLOADS))
            _add_layer(environment_image_name(home, case), spec.name, spec.files(home), instructions)
        return _why_gold_fails(home, spec) if check else None
    except FlywheelError as error:
        return str(error)


def _add_layer(base: str, name: str, files: Tree, instructions: Sequence[str]) -> None:
    """Build the image `name` from `base`, with these files and further Dockerfile instructions, offline."""
    dockerfile = "\n".join([f"FROM {base}", "USER root", "ADD files.tar /", *instructions, ""])
    context = {"Dockerfile": File(dockerfile.encode()), "files.tar": File(make_archive(files))}
    build_image(make_archive(context), name, network=False)


def _why_gold_fails(home: Home, image: ImageSpec) -> str | None:
    """Grade gold in the task's image, whose system may differ from the one on which the task was admitted."""
    status, output = grade_in_image(home, image, home.blobs.get(image.case.verifier.reference))
    if status == 0:
        return None
    other_lines = [line for line in output.splitlines() if not line.startswith("PASSED")]
    return f"gold does not pass in the image: {one_line(' '.join(other_lines[-3:]))}"
