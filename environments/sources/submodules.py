"""A repository's submodules: where each is to be had, and which a tree lacks."""

import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.files.config_files import read_ini
from swe_flywheel.environments.files.trees import Tree, content, folders_of

LISTING = ".gitmodules"
_REMOTE = re.compile(r"(https?|ssh|git)://.+|[\w.-]+@[\w.-]+:.+", re.I)


class Submodule(NamedTuple):
    name: str
    path: str
    url: str

    def addresses(self, parent: str) -> list[str]:
        """Where to fetch it from, in turn: the copy in a local clone of `parent`, and then its URL.

        A repository from the network may not name a folder of this machine.
        """
        url = _joined(parent, self.url) if self.url.startswith(("./", "../")) else self.url
        if _REMOTE.fullmatch(parent):
            return [url] if _REMOTE.fullmatch(url) else []
        top = Path(parent.removeprefix("file://"))
        copies = top / self.path / ".git", top / ".git/modules" / self.name, top / "modules" / self.name
        return [*(str(copy) for copy in copies if ".." not in copy.parts and copy.exists()), url]


def read_submodules(listing: bytes) -> dict[str, Submodule]:
    """By path, from the text of `.gitmodules`."""
    sections = read_ini(b"\n".join(line.strip() for line in listing.splitlines()))
    found = (
        Submodule(title.partition('"')[2].removesuffix('"'), keys["path"].strip('"/'), keys.get("url", "").strip('"'))
        for title, keys in sections.items()
        if "path" in keys
    )
    return {submodule.path: submodule for submodule in found}


def missing_submodules(tree: Tree) -> list[str]:
    listings = [path for path in tree if posixpath.basename(path) == LISTING]
    present = {folder for path in tree for folder in folders_of(path)} if listings else set()
    paths = (
        posixpath.join(posixpath.dirname(listing), path)
        for listing in listings
        for path in read_submodules(content(tree, listing))
    )
    return [path for path in paths if path not in present]


def _joined(parent: str, relative: str) -> str:
    host, path = re.findall(r"^(\w+://[^/]*|[\w.-]+@[\w.-]+:|)(.*)", parent)[0]
    return f"{host}{posixpath.normpath(posixpath.join(path, relative))}"
