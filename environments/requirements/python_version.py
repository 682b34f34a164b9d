"""Chooses, among the interpreters at hand, one that a commit supports."""

import re
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from swe_flywheel.environments.files.config_files import dig, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.requirements.declared import poetry_specifier
from swe_flywheel.infra.sandbox.native.toolchains import minor_version

_METADATA_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO")
_REQUIRES_PYTHON = re.compile(r"""(?:requires[-_]python|python[-_]requires)\s*[=:]\s*["']?([<>=!~][^"'\n#]*)""", re.I)
_FIRST_FULLY_RECORDED = 9
"""Before Python 3.9 a test's assertions cannot be recorded, so fewer calls are sealed."""


def released_on(version: str) -> str:
    """Return a day just after a version of Python came out, which is in October. Test runners support it by then."""
    return f"{2011 + minor_version(version)}-11-01"


def widely_supported_on(version: str) -> str:
    """Return the day by which most packages supported a version of Python: the March after its October release."""
    return f"{2012 + minor_version(version)}-03-01"


def choose_python(tree: Tree, date: str, default: str, offered: Sequence[str]) -> list[str]:
    """Return those of the `offered` versions that the tree allows, best first.

    Best are the versions that were established on the commit's `date`, which may be empty: the sandbox's `default`,
    and then the newest. One that had just come out follows if the project lists it, since its dependencies may lag,
    and then comes 3.8. Among the rest the oldest is first, since each version removes something that older code uses.
    """
    metadata = "\n".join(content(tree, path).decode(errors="replace") for path in _METADATA_FILES)
    allowed = _allowed_versions(tree, metadata)
    listed = set(re.findall(r"Python :: (3\.\d+)", metadata))
    listed |= {f"3.{number}" for number in re.findall(r"\bpy3\.?(\d+)", content(tree, "tox.ini").decode("latin-1"))}

    def rank(version: str) -> tuple[bool, bool, bool, bool, int]:
        minor = minor_version(version)
        is_new = bool(date) and date < widely_supported_on(version)
        if is_new and (version not in listed or date < released_on(version)):
            return True, False, False, False, minor
        return False, minor < _FIRST_FULLY_RECORDED, is_new, version != default, -minor if date else minor

    usable = {version for version in offered if f"{version}.0" in allowed or f"{version}.99" in allowed}
    return sorted(usable, key=rank)


def _allowed_versions(tree: Tree, metadata: str) -> SpecifierSet:
    """Return the project's `requires-python`, or else Poetry's constraint. One that is malformed allows all."""
    if match := _REQUIRES_PYTHON.search(metadata):
        specifier = match[1]
    else:
        dependencies = dig(read_toml(content(tree, "pyproject.toml")), "tool", "poetry", "dependencies")
        specifier = poetry_specifier(str(dependencies.get("python", "")))
    try:
        return SpecifierSet(specifier.strip())
    except InvalidSpecifier:
        return SpecifierSet()
