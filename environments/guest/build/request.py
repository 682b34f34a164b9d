"""The JSON that the host sends to the program `build`. Guests import this module only for type checking."""

from __future__ import annotations

from ..runtime.messages import Preparation


class BuildRequest(Preparation):
    """What to install. Keys without a description are those of `ResolvedRecipe` and `Environment`."""

    virtual_environment: bool
    prebuilt: bool
    """Keep all the files that the build generates inside the tree."""
    projects: list[str]
    roots: list[str]
    modules: list[str]
    """The top-level modules that the tree provides."""
    version: str | None
    install: list[str]
    system_packages: list[str]
    node_packages: dict[str, str]
    requirements: list[str]
    build_requirements: list[str]
    runner_requirements: list[str]
    """The Python packages of the test runner itself."""
    preinstalled: list[str]
    """What code of that date could take for granted in a virtual environment."""
    excluded: list[str]
    """Names that no index may supply."""
    public: list[str] | None
    """If the project has a private index that the build lacks: the names that are known to be public."""
    named: list[str]
    """The other names that may be asked for in that case, though not their dependencies."""
    lock: list[str] | None
    build_lock: list[str] | None
    dates: list[str]
    tool_dates: list[str]
    runner_dates: list[str]
    """For dependencies, build tools and the runner: the dates to try in turn. An empty date is today."""
    uv: str
    """The version of uv to install where the host's cannot run."""
    shell: str | None
    """A command to run after the build, on a person's terminal. An empty one opens an interactive shell."""
