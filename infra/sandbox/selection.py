"""Choosing a back end. `auto` chooses once per home, so that verdicts do not move between them."""

from pathlib import Path

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.native import NativeSandbox
from swe_flywheel.infra.sandbox.protocol import Command, Limits, Sandbox
from swe_flywheel.infra.settings import SandboxSettings

_CHOICE = "sandbox"


def open_sandbox(home: Path, settings: SandboxSettings) -> Sandbox:
    backend = chosen_backend(home, settings)
    if backend != "auto":
        return open_backend(backend, home, settings)
    causes = []
    for backend in ("docker", "native"):
        try:
            sandbox = open_backend(backend, home, settings)
            try_out(sandbox)
        except SandboxError as error:
            causes.append(f"{backend}: {str(error).partition(';')[0]}")
            continue
        (home / _CHOICE).write_text(backend)
        return sandbox
    raise SandboxError(f"no sandbox works here ({'; '.join(causes)}); run `flywheel doctor`")


def chosen_backend(home: Path, settings: SandboxSettings) -> str:
    """`auto` only while this home has yet to choose."""
    if settings.backend == "auto" and (home / _CHOICE).is_file():
        return (home / _CHOICE).read_text().strip() or "auto"
    return settings.backend


def open_backend(backend: str, home: Path, settings: SandboxSettings) -> Sandbox:
    if backend == "native":
        return NativeSandbox(home, settings.tools)
    from swe_flywheel.infra.sandbox.container import DockerSandbox

    return DockerSandbox(home, settings.image)


def try_out(sandbox: Sandbox) -> str:
    """Run the sandbox's interpreter once, and return its version."""
    result = sandbox.run(Command([sandbox.python, "-V"], Limits(20, 60, 256, 16, 16)))
    said = result.output.decode(errors="replace").strip()
    if result.status != 0:
        raise SandboxError(f"the {sandbox.name} sandbox cannot run Python: {said}")
    return said
