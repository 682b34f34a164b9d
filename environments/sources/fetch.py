"""The four kinds of source: a git URL, a local repository, a plain folder and a release on the index."""

import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from packaging.utils import canonicalize_name

from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.files.trees import (
    MAX_TREE_BYTES,
    Tree,
    checked,
    read_archive,
    refuse_past,
    regular_mode,
    subtree,
)
from swe_flywheel.environments.guest.rules.paths import is_login_file
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.credentials import cleaned
from swe_flywheel.environments.roles.path_kinds import is_cache_folder, is_clutter, is_test, runnable_tests
from swe_flywheel.environments.runners.node import node_runner
from swe_flywheel.environments.sources.history import History, clone, is_repository
from swe_flywheel.environments.sources.licences import find_licence
from swe_flywheel.infra.clients.package_index import download_sdist, index_urls
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, staged
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.settings.schema import SourceSettings
from swe_flywheel.infra.text import without_credentials

_RELEASE = re.compile(r"pypi:\s*([A-Z0-9][\w.-]*)\s*==\s*([\w.!+-]+)", re.I)
_GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+", re.I)


@dataclass(frozen=True)
class Location:
    kind: Literal["url", "repository", "folder", "release"]
    address: str
    repository: str
    settings: SourceSettings

    @property
    def shown(self) -> str:
        return without_credentials(self.address)

    @property
    def id(self) -> str:
        return stable_id(self.shown, self.subfolder)

    @property
    def subfolder(self) -> str:
        return "/".join(PurePosixPath(self.settings.subfolder or "").parts)


@dataclass(frozen=True)
class Fetched:
    location: Location
    tree: Tree
    recipe: ResolvedRecipe
    """The newest tree's."""
    history: History | None = None
    version: str | None = None
    date: str = ""
    license: str | None = None
    found_credentials: dict[str, str] = field(default_factory=dict)

    @property
    def credentials(self) -> dict[str, str]:
        """By path, what became of each. A history's grow as its commits are read."""
        return dict(sorted((self.history.credentials if self.history else self.found_credentials).items()))


def locate(settings: SourceSettings, must_exist: bool = True) -> Location:
    """Tell which kind of source this is, without touching the network."""
    text = settings.location.strip()
    location = _locate(text, settings, must_exist)
    if must_exist and settings.ref and location.kind in ("folder", "release"):
        raise InputError(f"{text} is not a git repository, so it has no ref {settings.ref!r}")
    return location


def _locate(text: str, settings: SourceSettings, must_exist: bool) -> Location:
    if text.lower().startswith("pypi:"):
        if not (release := _RELEASE.fullmatch(text)):
            raise InputError(f"{text!r} is not a release; write pypi:NAME==VERSION")
        name = canonicalize_name(release[1])
        return Location("release", f"pypi:{name}=={release[2]}", name, settings)
    if _GIT_URL.fullmatch(url := text.removeprefix("git+")):
        return Location("url", url.rstrip("/"), project_name(url), settings)
    path = Path(text).expanduser().resolve()
    if not text or (must_exist and not path.is_dir()):
        problem = "is not a folder" if text and path.exists() else "does not exist"
        raise InputError(f"the source {text!r} {problem}; give a folder, a git URL or pypi:NAME==VERSION")
    return Location("repository" if is_repository(path) else "folder", str(path), project_name(str(path)), settings)


def project_name(address: str) -> str:
    return canonicalize_name(re.split("[/:]", address.rstrip("/").removesuffix(".git").rstrip("/"))[-1])


def fetch(home: Home, location: Location) -> Fetched:
    whole: Tree
    tree: Tree
    history, version, date, test_files = None, None, "", location.settings.recipe.test_files
    if location.kind == "release":
        whole, date = _release(home, location)
        tree, version = subtree(whole, location.subfolder), location.address.rpartition("==")[2]
    elif location.kind == "folder":
        whole = tree = checked(_folder_entries(Path(location.address, location.subfolder), home.path))
    else:
        mirror = clone(location.address, home.folder("sources") / f"{stable_id(location.shown)}.git")
        history = History(mirror, location.address, location.settings.ref, location.subfolder, test_files)
        whole, tree = history.licence_files(), dict(history.tree(history.head))
        version, date = history.version(history.head), history.date(history.head)
    credentials: dict[str, str] = {}
    if not history:
        tree, credentials = cleaned({path: file for path, file in tree.items() if not is_clutter(path)}, test_files)
    recipe = declare(tree, location.settings.recipe)
    _require_tests(location, tree, recipe)
    # Code on this machine that names no licence is taken to be the team's own.
    is_local = location.kind in ("folder", "repository") or location.address.startswith("file:")
    named = location.settings.license or find_licence(tree) or find_licence(whole)
    licence = named or ("proprietary" if is_local else None)
    return Fetched(location, tree, recipe, history, version, date, licence, credentials)


def _require_tests(location: Location, tree: Tree, recipe: ResolvedRecipe) -> None:
    if runnable_tests(tree, recipe.test_code) or location.settings.recipe.test or node_runner(tree):
        return
    where = f"{location.shown}/{location.subfolder}".rstrip("/")
    mend = {"release": "; mine its git repository instead", "repository": "; only committed files are read"}
    if any(map(is_test, tree)) and not any(path.endswith(".py") for path in tree):
        problem = "has no tests that pytest, node --test, vitest, jest or mocha runs"
        raise InputError(f"{where} {problem}; give it a recipe with `test` and `junit` in [[sources]]")
    raise InputError(f"{where} has no tests (files such as test_*.py){mend.get(location.kind, '')}")


def _release(home: Home, location: Location) -> tuple[Tree, str]:
    name, version = location.address.removeprefix("pypi:").split("==")
    folder = home.folder("sources") / f"{name}-{version}"
    if not folder.exists():
        archive, date = download_sdist(index_urls(home.settings.build), name, version)
        with staged(folder) as partial:
            (partial / "sdist").write_bytes(archive)
            (partial / "date").write_text(date)
    try:
        tree = read_archive((folder / "sdist").read_bytes())
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise FlywheelError(f"the source distribution of {location.shown} is not a readable archive") from error
    tops = {path.partition("/")[0] for path in tree}
    return subtree(tree, tops.pop()) if len(tops) == 1 else tree, (folder / "date").read_text()


def _folder_entries(root: Path, home: Path) -> Iterator[tuple[str, File]]:
    for folder, children, names in os.walk(root):
        links = [name for name in children if os.path.islink(Path(folder, name))]
        children[:] = [name for name in children if _holds_source(Path(folder, name), home)]
        for path in (Path(folder, name) for name in [*names, *links]):
            relative = path.relative_to(root).as_posix()
            if path.is_symlink():
                yield relative, File(os.fsencode(os.readlink(path)), SYMLINK)
            elif path.is_file() and not is_clutter(relative):
                refuse_past(MAX_TREE_BYTES, path.stat().st_size)
                try:
                    yield relative, File(path.read_bytes(), regular_mode(path.stat().st_mode))
                except PermissionError:
                    if is_login_file(relative):
                        continue
                    raise InputError(f"cannot read {path}: permission denied") from None


def _holds_source(folder: Path, home: Path) -> bool:
    """Not a cache, a virtual environment or a home."""
    marked = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta", "store.db.lock", "use.lock"))
    return not (marked or folder == home or is_cache_folder(folder.name))
