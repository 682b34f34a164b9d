"""Which licence a tree is under, as far as it says."""

import re

from swe_flywheel.environments.files.trees import Tree, content

_FILE = re.compile(r"(un)?licen[cs]e([._-].*)?|copying(\..*)?|.*-licen[cs]e(\..*)?", re.I)
_METADATA = ("pyproject.toml", "setup.cfg", "setup.py", "PKG-INFO", "package.json", "Cargo.toml")
_FIELD = re.compile(
    r"""^\s*"?licen[cs]e(?:-expression)?"?\s*[=:]\s*(?:\{\s*text\s*=\s*)?["']?(\w[\w .+()-]{1,60})["']?[\s,}]*$""",
    re.I | re.M,
)
_CLASSIFIER = re.compile(r"License :: (?:OSI Approved :: )?([^\"'\n:]+)")
# The first that matches names the text, so each comes before those that it quotes.
_TEXTS = {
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
    return bool(_FILE.fullmatch(path)) and "/" not in path and not path.endswith((".py", ".js"))


def find_licence(tree: Tree) -> str | None:
    metadata = "\n".join(content(tree, path).decode("utf-8-sig", "replace") for path in _METADATA)
    files = sorted(filter(is_licence_file, tree))
    text = " ".join(" ".join(content(tree, path)[:20000].decode(errors="replace").lower().split()) for path in files)
    # In `setup.py` an unquoted value is a variable's name.
    stated = [name.strip() for name in _FIELD.findall(metadata) if not re.match(r"unknown|licen[cs]e|_", name, re.I)]
    recognised = [name for name, phrase in _TEXTS.items() if re.search(phrase, text)]
    names = [*stated, *recognised, *_CLASSIFIER.findall(metadata), *(f"see {path}" for path in files)]
    return next(iter(names), None)
