"""Choosing a back end. `auto` means the first that worked in the home, so that verdicts do not move between them."""

from contextlib import suppress
from pathlib import Path

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.native.sandbox import NativeSandbox
from swe_flywheel.infra.sandbox.protocol import Command, Limits, Sandbox
from swe_flywheel.infra.settings.schema import SandboxSettings

_CHOICE = "sandbox"


def open_sandbox(home: Path, settings: SandboxSettings) -> Sandbox:
    backend = chosen_backend(home, settings)
    if backend != "auto":
        sandbox = open_backend(backend, home, settings)
        if _remembered(home) == "auto":
            with suppress(SandboxError):  # The first real command reports it.
                _remember(home, sandbox)
        return sandbox
    causes = []
    for backend in ("docker", "native"):
        try:
            sandbox = open_backend(backend, home, settings)
            _remember(home, sandbox)
        except SandboxError as error:
            causes.append(f"{backend}: {str(error).partition(';')[0]}")
            continue
        return sandbox
    raise SandboxError(f"no sandbox works here ({'; '.join(causes)}); run `flywheel doctor`")


def chosen_backend(home: Path, settings: SandboxSettings) -> str:
    """`auto` only while this home has yet to choose."""
    return _remembered(home) if settings.backend == "auto" else settings.backend


def _remembered(home: Path) -> str:
    return ((home / _CHOICE).is_file() and (home / _CHOICE).read_text().strip()) or "auto"


def _remember(home: Path, sandbox: Sandbox) -> None:
    """Make it the home's back end, once it has been seen to work."""
    try_out(sandbox)
    (home / _CHOICE).write_text(sandbox.name)


def open_backend(backend: str, home: Path, settings: SandboxSettings) -> Sandbox:
    if backend == "native":
        return NativeSandbox(home, settings.tools)
    from swe_flywheel.infra.sandbox.docker.sandbox import DockerSandbox

    return DockerSandbox(home, settings.image)


def try_out(sandbox: Sandbox) -> str:
    """Run the sandbox's interpreter once, and return its version."""
    result = sandbox.run(Command([sandbox.python, "-V"], Limits(20, 60, 256, 16, 16)))
    said = result.output.decode(errors="replace").strip()
    if result.status != 0:
        raise SandboxError(f"the {sandbox.name} sandbox cannot run Python: {said}")
    return said
