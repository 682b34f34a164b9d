"""A repository's submodules: where each can be fetched from, and which ones a tree lacks."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.files.config_files import read_ini
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content, folders_of

GITMODULES = ".gitmodules"
_REMOTE = re.compile(r"(https?|ssh|git)://.+|[\w.-]+@[\w.-]+:.+", re.I)


class Submodule(NamedTuple):
    """One section of a `.gitmodules` file."""

    name: str
    path: str
    url: str

    def addresses(self, parent: str) -> list[str]:
        """List where to try fetching the submodule from: its copies in a local clone `parent`, and then its URL.

        A repository from the network may not name a folder of this machine.
        """
        url = _resolve_url(parent, self.url) if self.url.startswith(("./", "../")) else self.url
        if _REMOTE.fullmatch(parent):
            return [url] if _REMOTE.fullmatch(url) else []
        top = Path(parent.removeprefix("file://"))
        copies = top / self.path / ".git", top / ".git/modules" / self.name, top / "modules" / self.name
        return [*(str(copy) for copy in copies if ".." not in copy.parts and copy.exists()), url]


def read_submodules(gitmodules: bytes) -> dict[str, Submodule]:
    """Parse the text of a `.gitmodules` file, and return its submodules by path."""
    sections = read_ini(b"\n".join(line.strip() for line in gitmodules.splitlines()))
    submodules = {}
    for title, keys in sections.items():
        if "path" in keys:
            name = title.partition('"')[2].removesuffix('"')
            path = keys["path"].strip('"/')
            submodules[path] = Submodule(name, path, keys.get("url", "").strip('"'))
    return submodules


def missing_submodules(tree: Tree) -> list[str]:
    """List the folders of the submodules that a tree declares and has no files of."""
    declared = [
        posixpath.join(posixpath.dirname(path), folder)
        for path in tree
        if posixpath.basename(path) == GITMODULES
        for folder in read_submodules(content(tree, path))
    ]
    if not declared:
        return []
    present = {folder for path in tree for folder in folders_of(path)}
    return [folder for folder in declared if folder not in present]


def _resolve_url(parent: str, relative: str) -> str:
    """Resolve a submodule's relative URL against the URL or path of its parent."""
    host, path = re.findall(r"^(\w+://[^/]*|[\w.-]+@[\w.-]+:|)(.*)", parent)[0]
    return f"{host}{posixpath.normpath(posixpath.join(path, relative))}"
