"""Telling whether a folder is a Python project, which decides between runners and what a build installs."""

from swe_flywheel.environments.files.config_files import dig, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content


def is_python_project(tree: Tree, folder: str = "") -> bool:
    """Say whether the folder declares an installable Python package."""
    prefix = f"{folder}/" if folder else ""
    text = content(tree, f"{prefix}pyproject.toml")
    document = read_toml(text)
    unreadable = bool(text.strip()) and not document  # The build will say why.
    declared = f"{prefix}setup.py" in tree or "project" in document or "build-system" in document or unreadable
    opt_outs = dig(document, "tool", "poetry").get("package-mode"), dig(document, "tool", "uv").get("package")
    return declared and False not in opt_outs
