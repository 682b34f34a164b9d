"""Telling the project's modules from its dependencies, among those that are loaded or looked for."""

from __future__ import annotations

import os
import sys


class ImportWatcher:
    """An import hook that finds nothing, and notes the top-level names that were looked for."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        """Note the name, and leave the import to the next finder."""
        self.names.add(name.partition(".")[0])


def project_names() -> set[str]:
    """Return the top-level names that could be imported from the workspace."""
    roots = [path for path in sys.path if path.startswith("/work") and os.path.isdir(path)]
    entries = [entry for root in roots for entry in os.scandir(root)]
    return {entry.name.partition(".")[0] for entry in entries if entry.name.endswith((".py", ".so")) or entry.is_dir()}


def is_project_module(module: object) -> bool:
    """Say whether a module or a namespace package was loaded from the workspace, without running any of its code."""
    namespace = getattr(module, "__dict__", None) or {}
    file = namespace.get("__file__")
    places = [file] if file else getattr(namespace.get("__path__"), "_path", ())
    return any(str(place).startswith("/work/") for place in places)


def loaded_dependencies() -> list[str]:
    """List the loaded modules that are neither the project's nor ours."""
    project = {name.partition(".")[0] for name, module in list(sys.modules.items()) if is_project_module(module)}
    others = [name for name in sys.modules if name.partition(".")[0] not in project]
    return [name for name in others if not name.startswith(("flywheel_", "__"))]
