"""Choosing, among the interpreters at hand, one that a commit supports."""

import re
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from swe_flywheel.environments.files.config_files import dig, read_toml
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.requirements.declared import poetry_specifier
from swe_flywheel.infra.sandbox.native.toolchains import minor

_METADATA = ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO")
_REQUIRED = re.compile(r"""(?:requires[-_]python|python[-_]requires)\s*[=:]\s*["']?([<>=!~][^"'\n#]*)""", re.I)
_FULLY_RECORDED = 9
"""Before Python 3.9 a test's assertions cannot be recorded, so fewer calls are sealed."""


def settled_on(version: str) -> str:
    """The day by which most packages supported this version. Each comes out in October."""
    return f"{2012 + minor(version)}-03-01"


def choose_python(tree: Tree, date: str, own: str, offered: Sequence[str]) -> list[str]:
    """The versions that the tree allows, best first. The sandbox's `own` leads if the commit knew of it."""
    text = "\n".join(content(tree, path).decode(errors="replace") for path in _METADATA)
    poetry = dig(read_toml(content(tree, "pyproject.toml")), "tool", "poetry", "dependencies").get("python", "")
    try:
        allowed = SpecifierSet(next(iter(_REQUIRED.findall(text)), poetry_specifier(str(poetry))).strip())
    except InvalidSpecifier:
        allowed = SpecifierSet()
    listed = set(re.findall(r"Python :: (3\.\d+)", text))
    listed |= {f"3.{number}" for number in re.findall(r"\bpy3\.?(\d+)", content(tree, "tox.ini").decode("latin-1"))}

    def rank(version: str) -> tuple[bool, bool, bool, int]:
        known = version in listed or not date or settled_on(version) <= date
        age = -minor(version) if known and date else minor(version)
        return minor(version) < _FULLY_RECORDED, not known, not (known and version == own), age

    return sorted({one for one in offered if any(f"{one}.{patch}" in allowed for patch in (0, 99))}, key=rank)
