"""Choose a sandbox back end. `auto` means the first that worked in the home, so verdicts do not move between them."""

from contextlib import suppress
from pathlib import Path

from swe_flywheel.infra.errors import SandboxError, problem_and_advice
from swe_flywheel.infra.sandbox.native.sandbox import NativeSandbox
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command, Sandbox
from swe_flywheel.infra.settings.sections import SandboxSettings

_CHOICE_FILE = "sandbox"
_AUTO_ORDER = ("docker", "native")


def open_sandbox(home: Path, settings: SandboxSettings) -> Sandbox:
    """Open the home's sandbox. The first back end that is seen to work, chosen or named, is remembered for `auto`."""
    backend = chosen_backend(home, settings)
    if backend == "auto":
        return _open_first_working(home, settings)
    sandbox = open_backend(backend, home, settings)
    if _remembered_backend(home) == "auto":
        with suppress(SandboxError):  # The first real command reports it.
            _try_and_remember(home, sandbox)
    return sandbox


def chosen_backend(home: Path, settings: SandboxSettings) -> str:
    """Return the name of the back end to use. It is `auto` only while this home has yet to choose."""
    return _remembered_backend(home) if settings.backend == "auto" else settings.backend


def open_backend(backend: str, home: Path, settings: SandboxSettings) -> Sandbox:
    """Open the named back end, without testing or remembering it."""
    if backend == "native":
        return NativeSandbox(home, settings.tools)
    from swe_flywheel.infra.sandbox.docker.sandbox import DockerSandbox

    return DockerSandbox(home, settings.image)


def run_trial(sandbox: Sandbox) -> str:
    """Run the sandbox's interpreter once, and return its version. Raise `SandboxError` if that fails."""
    result = sandbox.run(Command([sandbox.python, "-V"], TRIAL_LIMITS))
    output = result.output.decode(errors="replace").strip()
    if result.status != 0:
        raise SandboxError(f"the {sandbox.name} sandbox cannot run Python: {output}")
    return output


def _open_first_working(home: Path, settings: SandboxSettings) -> Sandbox:
    problems = []
    for backend in _AUTO_ORDER:
        try:
            sandbox = open_backend(backend, home, settings)
            _try_and_remember(home, sandbox)
        except SandboxError as error:
            problem, _ = problem_and_advice(error)
            problems.append(f"{backend}: {problem}")
        else:
            return sandbox
    raise SandboxError(f"no sandbox works here ({'; '.join(problems)})", advice="run `flywheel doctor`")


def _remembered_backend(home: Path) -> str:
    choice = home / _CHOICE_FILE
    remembered = choice.read_text().strip() if choice.is_file() else ""
    return remembered or "auto"


def _try_and_remember(home: Path, sandbox: Sandbox) -> None:
    run_trial(sandbox)
    (home / _CHOICE_FILE).write_text(sandbox.name)
