"""Installing vLLM in a virtual environment of its own, since it and Prefect need different versions of FastAPI."""

import importlib.resources
import importlib.util
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from filelock import FileLock
from pypi_simple import PYPI_SIMPLE_ENDPOINT
from uv import find_uv_bin

from swe_flywheel.infra.clients.package_index import index_url
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.text import one_line, without_credentials

_COMPLETE = "COMPLETE"


def vllm_requirements() -> list[str]:
    """Read the dependency group `vllm` of pyproject.toml, which the package ships as project.toml."""
    project = tomllib.loads(importlib.resources.files("swe_flywheel").joinpath("project.toml").read_text())
    return list(project["dependency-groups"]["vllm"])


def environment_folder() -> Path:
    """Return the environment's folder, which a user's homes share. It depends on the version range and the Python."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    return cache / "swe-flywheel-vllm" / stable_id(vllm_requirements(), sys.base_prefix, sys.version)


def installed_python(settings: Settings) -> str | None:
    """Return a Python that already has vLLM: the configured one, this one, or that of our environment. Or None."""
    if settings.sampler.python:
        return settings.sampler.python
    if importlib.util.find_spec("vllm"):
        return sys.executable
    python = environment_folder() / "bin/python"
    return str(python) if python.exists() and (environment_folder() / _COMPLETE).exists() else None


def vllm_python(settings: Settings) -> str:
    """Return a Python that has vLLM, installing it first if there is none."""
    if python := installed_python(settings):
        return python
    folder = environment_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not installed_python(settings):  # Another process may have installed it while we waited.
            say(f"Installing {', '.join(vllm_requirements())} in {folder}. This happens once, and takes several GB.")
            _run_uv(settings, "venv", "--clear", "--python", sys.executable, str(folder))
            _run_uv(settings, "pip", "install", "--python", str(folder / "bin/python"), *vllm_requirements())
            (folder / _COMPLETE).touch()
    return str(folder / "bin/python")


def _run_uv(settings: Settings, *arguments: str) -> None:
    """Run uv away from the current folder, whose project may name indexes and overrides of its own."""
    variables = dict(os.environ)
    index = index_url(settings.build)
    if index != PYPI_SIMPLE_ENDPOINT:
        variables["UV_DEFAULT_INDEX"] = index  # Not an argument, which others could read: it may hold a login.
    command = [find_uv_bin(), "--quiet", *arguments]
    process = subprocess.run(command, cwd=environment_folder().parent, env=variables, capture_output=True)
    if process.returncode:
        cause = one_line(without_credentials(process.stderr.decode(errors="replace")), 400)
        raise FlywheelError(
            f"cannot install vLLM ({cause}); try again, name a Python that has it in sampler.python,"
            ' or set sampler.backend = "transformers"'
        )
