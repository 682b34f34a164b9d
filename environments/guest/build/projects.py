"""Installing the tree's own Python projects, so that they are linked to the workspace and never copied."""

from __future__ import annotations

import email
import glob
import os
import shutil
from email.message import Message
from typing import TYPE_CHECKING

from ..runtime.logged_commands import CommandFailed, succeeds
from .index_gate import package_name
from .installer import ONLY_WHEELS, Installer, date_options, write_list

if TYPE_CHECKING:
    from .request import BuildRequest

_OLD_SETUPTOOLS = "2020-02-01"
"""It still has `Feature` and `use_2to3`, and already builds wheels for installers."""
_COMPILED_OUTSIDE_THE_TREE = {"meson-python", "scikit-build-core"}
"""A project that these link keeps its extensions elsewhere, and may compile them again when it is imported."""


def install_projects(request: BuildRequest, installer: Installer) -> list[str]:
    """Install the tree's projects without their dependencies, and return the lock of the build tools that worked.

    Each date's tools first try to link them. Failing that, a copy is built, which is emptied later.
    """
    folders = [os.path.join("/work", folder) for folder in request["projects"]]
    if not folders:
        return []
    can_link = _COMPILED_OUTSIDE_THE_TREE.isdisjoint(map(package_name, request["build_requirements"]))
    attempts = [(date, can_link) for date in request["tool_dates"]] + [("", False)]
    if "" < request["dates"][0] < "2022":
        attempts.append((_OLD_SETUPTOOLS, False))
    for date, linked in dict.fromkeys(attempts):
        lock = _lock_tools(request, installer, date)
        constraints = f"--build-constraints={write_list('locked-tools', lock)}"
        command = ["uv", "pip", "install", "--quiet", "--no-deps", "--no-sources", constraints, *date_options(date)]
        if succeeds(*command, *(f"--editable={folder}" if linked else folder for folder in folders)):
            return lock
    if any(map(_means_to_be_installed, folders)):
        raise CommandFailed
    return []


def _lock_tools(request: BuildRequest, installer: Installer, date: str) -> list[str]:
    """Pin the build tools as of a date, but numpy as the tests get it: an extension cannot load an older one."""
    tools = request["build_lock"] or request["build_requirements"]
    if date and not request["build_lock"] and "numpy" in map(package_name, tools):
        for numpy_date in filter(None, request["dates"]):
            if lock := installer.resolve(tools, date, ONLY_WHEELS, f"--exclude-newer-package=numpy={numpy_date}"):
                return lock
    return installer.resolve(tools, date)


def _means_to_be_installed(folder: str) -> bool:
    """Tell a package from an application, which may have a `[project]` table only to list its dependencies."""
    if os.path.exists(f"{folder}/setup.py"):
        return True
    with open(f"{folder}/pyproject.toml", "rb") as file:
        text = file.read()
    return b"build-system" in text or b"[project]" not in text


def installed_projects(site: str) -> list[Message]:
    """Read the metadata of each package that was installed from the tree."""
    projects = []
    for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
        with open(origin) as url, open(os.path.join(os.path.dirname(origin), "METADATA"), "rb") as file:
            if "file:///work" in url.read():
                projects.append(email.message_from_binary_file(file))
    return projects


def remove_project_copies(site: str, roots: list[str], modules: list[str]) -> None:
    """Remove what could give a fix away: an installed copy, and the description with its changelog."""
    for module in modules:
        homes = [path for path in (os.path.join("/work", root, module) for root in roots) if os.path.isdir(path)]
        if homes and os.path.isdir(f"{site}/{module}"):  # What only the build made, such as extensions, is kept.
            shutil.copytree(f"{site}/{module}", homes[0], copy_function=_copy_if_new, dirs_exist_ok=True)
        shutil.rmtree(f"{site}/{module}", ignore_errors=True)
        if os.path.exists(f"{site}/{module}.py"):
            os.remove(f"{site}/{module}.py")
    for origin in glob.glob(f"{site}/*.dist-info/direct_url.json"):
        with open(os.path.join(os.path.dirname(origin), "METADATA"), "r+b") as file:
            file.truncate(len(file.read().partition(b"\n\n")[0]) + 1)


def _copy_if_new(source: str, target: str) -> None:
    if not os.path.lexists(target):
        shutil.copy(source, target)
