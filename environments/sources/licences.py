"""Finding which licence a tree is under, from its packaging metadata and its licence files."""

import re

from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content

_FILE_NAME = re.compile(r"(un)?licen[cs]e([._-].*)?|copying(\..*)?|.*-licen[cs]e(\..*)?", re.I)
_METADATA_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO", "package.json", "Cargo.toml")
_FIELD = re.compile(
    r"""^\s*"?licen[cs]e(?:-expression)?"?\s*[=:]\s*(?:\{\s*text\s*=\s*)?["']?(\w[\w .+()-]{1,60})["']?[\s,}]*$""",
    re.I | re.M,
)
_CLASSIFIER = re.compile(r"License :: (?:OSI Approved :: )?([^\"'\n:]+)")
# The first phrase that matches wins, so each licence comes before those that its text quotes.
_PHRASES = {
    "MPL-2.0": "mozilla public license",
    "AGPL": "^.{0,200}gnu affero general public license",
    "LGPL": "^.{0,200}gnu (lesser|library) general public license",
    "GPL": "^.{0,200}gnu general public license",
    "Apache-2.0": "apache license",
    "MIT": "permission is hereby granted, free of charge",
    "BSD-3-Clause": "redistribution and use in source and binary forms.*endorse or promote",
    "BSD-2-Clause": "redistribution and use in source and binary forms",
    "ISC": "permission to use, copy, modify, and(/or)? distribute this software for any purpose",
    "Unlicense": "free and unencumbered software",
}


def is_licence_file(path: str) -> bool:
    """Tell whether a path is a file such as `LICENSE` or `COPYING` at the top of a tree."""
    return bool(_FILE_NAME.fullmatch(path)) and "/" not in path and not path.endswith((".py", ".js"))


def find_licence(tree: Tree) -> str | None:
    """Name a tree's licence, or return None if it gives no hint.

    A licence field of the metadata counts first, then a well-known text in a licence file, then a classifier. A
    licence file whose text is unknown gives `see PATH`.
    """
    metadata = "\n".join(content(tree, path).decode("utf-8-sig", "replace") for path in _METADATA_FILES)
    for value in _FIELD.findall(metadata):
        # In `setup.py` an unquoted value is a variable's name.
        if not re.match(r"unknown|licen[cs]e|_", value, re.I):
            return str(value).strip()
    files = sorted(filter(is_licence_file, tree))
    text = " ".join(_normalised_text(content(tree, path)) for path in files)
    for name, phrase in _PHRASES.items():
        if re.search(phrase, text):
            return name
    if classifier := _CLASSIFIER.search(metadata):
        return classifier[1]
    return f"see {files[0]}" if files else None


def _normalised_text(data: bytes) -> str:
    """Return the start of a file in lower case, with single spaces between its words."""
    return " ".join(data[:20000].decode(errors="replace").lower().split())
