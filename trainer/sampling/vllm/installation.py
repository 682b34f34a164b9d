"""vLLM's own virtual environment. It cannot share ours, since it and Prefect need different versions of FastAPI."""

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
from swe_flywheel.infra.settings.schema import Settings
from swe_flywheel.infra.text import one_line, without_credentials

_COMPLETE = "COMPLETE"


def vllm_requirements() -> list[str]:
    """The dependency group `vllm` of pyproject.toml, which the package ships as project.toml."""
    project = tomllib.loads(importlib.resources.files("swe_flywheel").joinpath("project.toml").read_text())
    return list(project["dependency-groups"]["vllm"])


def environment_folder() -> Path:
    """All of a user's homes share it. Another version range or interpreter gets a new one."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    return cache / "swe-flywheel-vllm" / stable_id(vllm_requirements(), sys.base_prefix, sys.version)


def installed_python(settings: Settings) -> str | None:
    """The Python that has vLLM, if there is one already."""
    if settings.sampler.python or importlib.util.find_spec("vllm"):
        return settings.sampler.python or sys.executable
    python = environment_folder() / "bin/python"
    return str(python) if python.exists() and (environment_folder() / _COMPLETE).exists() else None


def vllm_python(settings: Settings) -> str:
    """The Python that has vLLM. If there is none, make the environment first."""
    if python := installed_python(settings):
        return python
    folder = environment_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not installed_python(settings):
            say(f"Installing {', '.join(vllm_requirements())} in {folder}. This happens once, and takes several GB.")
            _uv(settings, "venv", "--clear", "--python", sys.executable, str(folder))
            _uv(settings, "pip", "install", "--python", str(folder / "bin/python"), *vllm_requirements())
            (folder / _COMPLETE).touch()
    return str(folder / "bin/python")


def _uv(settings: Settings, *arguments: str) -> None:
    """Run uv away from the current folder, whose project may name indexes and overrides of its own."""
    index = index_url(settings.build)  # In a variable, since it may hold a login.
    variables = os.environ | ({} if index == PYPI_SIMPLE_ENDPOINT else {"UV_DEFAULT_INDEX": index})
    command = [find_uv_bin(), "--quiet", *arguments]
    done = subprocess.run(command, cwd=environment_folder().parent, env=variables, capture_output=True)
    if done.returncode:
        cause = one_line(without_credentials(done.stderr.decode(errors="replace")), 400)
        raise FlywheelError(
            f"cannot install vLLM ({cause}); try again, name a Python that has it in sampler.python,"
            ' or set sampler.backend = "transformers"'
        )
