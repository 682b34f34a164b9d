"""Locating a source and reading it. There are four kinds: a git URL, a local repository, a folder and a release."""

import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from packaging.utils import canonicalize_name

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.files.trees import (
    MAX_TREE_BYTES,
    Tree,
    check_size_limit,
    read_archive,
    regular_mode,
    safe_tree,
    subtree,
)
from swe_flywheel.environments.guest.rules.paths import is_cache_folder, is_clutter, is_login_file, is_test
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.credentials import remove_credentials
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.environments.sources.history import History, is_repository, update_mirror
from swe_flywheel.environments.sources.licences import find_licence
from swe_flywheel.infra.clients.package_index import download_sdist, index_urls
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, staged_folder
from swe_flywheel.infra.progress import activity
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.settings.sections import SourceSettings
from swe_flywheel.infra.text import without_credentials

_RELEASE = re.compile(r"pypi:\s*([A-Z0-9][\w.-]*)\s*==\s*([\w.!+-]+)", re.I)
_GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+", re.I)
_NOT_SOURCE_MARKERS = ("pyvenv.cfg", "conda-meta", "store.db.lock", "use.lock")
"""A folder that holds one of these is a virtual environment or a home."""


@dataclass(frozen=True)
class SourceLocation:
    """Where a source is, and the settings that it is mined with."""

    kind: Literal["url", "repository", "folder", "release"]
    address: str
    """A URL, an absolute path or `pypi:NAME==VERSION`. It may hold a login, so it is never stored or printed."""
    repository: str
    """The project's name."""
    settings: SourceSettings

    @property
    def public_address(self) -> str:
        """The address without its login."""
        return without_credentials(self.address)

    @property
    def id(self) -> str:
        """The source's id, which hashes its address and its subfolder."""
        return stable_id(self.public_address, self.subfolder)

    @property
    def subfolder(self) -> str:
        """The folder of the source that holds the project, in normal form. Empty for the top."""
        return "/".join(PurePosixPath(self.settings.subfolder or "").parts)


@dataclass(frozen=True)
class FetchedSource:
    """A source that has been read: its newest tree, that tree's recipe, version and date, and any history."""

    location: SourceLocation
    tree: Tree
    recipe: ResolvedRecipe
    history: History | None = None
    version: str | None = None
    date: str = ""
    license: str | None = None
    tree_credentials: dict[str, str] = field(default_factory=dict)
    """The credentials of a source that has no history."""

    @property
    def credentials(self) -> dict[str, str]:
        """What was done with each committed credential, by path. More are found as a history's commits are read."""
        fates = self.history.credentials if self.history else self.tree_credentials
        return dict(sorted(fates.items()))


def locate(settings: SourceSettings, must_exist: bool = True) -> SourceLocation:
    """Tell which kind of source the settings name, without touching the network."""
    text = settings.location.strip()
    url = text.removeprefix("git+")
    if text.lower().startswith("pypi:"):
        location = _locate_release(text, settings)
    elif _GIT_URL.fullmatch(url):
        location = SourceLocation("url", url.rstrip("/"), project_name(url), settings)
    else:
        location = _locate_path(text, settings, must_exist)
    if must_exist and settings.ref and location.kind in ("folder", "release"):
        raise InputError(f"{text} is not a git repository, so it has no ref {settings.ref!r}")
    return location


def _locate_release(text: str, settings: SourceSettings) -> SourceLocation:
    release = _RELEASE.fullmatch(text)
    if not release:
        raise InputError(f"{text!r} is not a release; write pypi:NAME==VERSION")
    name = canonicalize_name(release[1])
    return SourceLocation("release", f"pypi:{name}=={release[2]}", name, settings)


def _locate_path(text: str, settings: SourceSettings, must_exist: bool) -> SourceLocation:
    path = Path(text).expanduser().resolve()
    if not text or (must_exist and not path.is_dir()):
        problem = "is not a folder" if text and path.exists() else "does not exist"
        raise InputError(f"the source {text!r} {problem}; give a folder, a git URL or pypi:NAME==VERSION")
    return SourceLocation(
        "repository" if is_repository(path) else "folder", str(path), project_name(str(path)), settings
    )


def project_name(address: str) -> str:
    """Name a project after the last part of its URL or path, spelled as a package index would spell it."""
    path = address.rstrip("/").removesuffix(".git").rstrip("/")
    return canonicalize_name(re.split("[/:]", path)[-1])


def fetch(home: Home, location: SourceLocation) -> FetchedSource:
    """Read a source's newest tree, cloning or downloading it first if need be. Raise if it has no tests."""
    with activity(f"fetching {location.public_address}"):
        if location.kind == "release":
            return _fetch_release(home, location)
        if location.kind == "folder":
            tree = safe_tree(_folder_entries(Path(location.address, location.subfolder), home.path))
            return _without_history(location, tree, top=tree)
        return _fetch_repository(home, location)


def _fetch_repository(home: Home, location: SourceLocation) -> FetchedSource:
    settings = location.settings
    mirror = update_mirror(location.address, home.folder("sources") / f"{stable_id(location.public_address)}.git")
    history = History(mirror, location.address, settings.ref, location.subfolder, settings.recipe.test_files)
    tree = history.tree(history.head)
    return FetchedSource(
        location,
        tree,
        recipe=_recipe_of(location, tree),
        history=history,
        version=history.version(history.head),
        date=history.date(history.head),
        license=_licence_of(location, tree, top=history.licence_files()),
    )


def _fetch_release(home: Home, location: SourceLocation) -> FetchedSource:
    """Read a release's source distribution, which is downloaded once and kept in the home."""
    name, version = location.address.removeprefix("pypi:").split("==")
    folder = home.folder("sources") / f"{name}-{version}"
    if not folder.exists():
        archive, date = download_sdist(index_urls(home.settings.build), name, version)
        with staged_folder(folder) as partial:
            (partial / "sdist").write_bytes(archive)
            (partial / "date").write_text(date)
    try:
        top = read_archive((folder / "sdist").read_bytes())
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise FlywheelError(
            f"the source distribution of {location.public_address} is not a readable archive"
        ) from error
    outermost = {path.partition("/")[0] for path in top}
    if len(outermost) == 1:
        top = subtree(top, outermost.pop())
    return _without_history(location, subtree(top, location.subfolder), top, version, (folder / "date").read_text())


def _without_history(
    location: SourceLocation, tree: Tree, top: Tree, version: str | None = None, date: str = ""
) -> FetchedSource:
    """Drop the clutter and the credentials from the tree of a folder or a release, as `History` does for a commit."""
    uncluttered = {path: file for path, file in tree.items() if not is_clutter(path)}
    tree, credentials = remove_credentials(uncluttered, location.settings.recipe.test_files)
    return FetchedSource(
        location,
        tree,
        recipe=_recipe_of(location, tree),
        version=version,
        date=date,
        license=_licence_of(location, tree, top),
        tree_credentials=credentials,
    )


def _licence_of(location: SourceLocation, tree: Tree, top: Tree) -> str | None:
    """Take the licence from the settings, else from the tree, else from the `top` of the source that holds it."""
    if licence := location.settings.license or find_licence(tree) or find_licence(top):
        return licence
    # Code on this machine that names no licence is taken to be the team's own.
    is_local = location.kind in ("folder", "repository") or location.address.startswith("file:")
    return "proprietary" if is_local else None


def _recipe_of(location: SourceLocation, tree: Tree) -> ResolvedRecipe:
    """Work out a tree's recipe, and raise if there are no tests for it to run."""
    recipe = detect_recipe(tree, location.settings.recipe)
    if runner_for(recipe).has_tests(recipe, tree):
        return recipe
    where = f"{location.public_address}/{location.subfolder}".rstrip("/")
    if any(map(is_test, tree)) and not any(path.endswith(".py") for path in tree):
        problem = "has no tests that pytest, node --test, vitest, jest or mocha runs"
        raise InputError(f"{where} {problem}; give it a recipe with `test` and `junit` in [[sources]]")
    advice = {"release": "; mine its git repository instead", "repository": "; only committed files are read"}
    raise InputError(f"{where} has no tests (files such as test_*.py){advice.get(location.kind, '')}")


def _folder_entries(root: Path, home: Path) -> Iterator[tuple[str, File]]:
    """Yield the files and links under a folder. Links are not followed."""
    for folder, children, names in os.walk(root):
        links = [name for name in children if os.path.islink(Path(folder, name))]
        children[:] = [name for name in children if _holds_source(Path(folder, name), home)]
        for name in [*names, *links]:
            path = Path(folder, name)
            relative = path.relative_to(root).as_posix()
            if path.is_symlink():
                yield relative, File(os.fsencode(os.readlink(path)), SYMLINK)
            elif path.is_file() and not is_clutter(relative):
                check_size_limit(MAX_TREE_BYTES, path.stat().st_size)
                try:
                    yield relative, File(path.read_bytes(), regular_mode(path.stat().st_mode))
                except PermissionError:
                    if not is_login_file(relative):
                        raise InputError(f"cannot read {path}: permission denied") from None


def _holds_source(folder: Path, home: Path) -> bool:
    """Tell whether a folder is worth reading: it is not a cache, a virtual environment or a home."""
    is_marked = any(os.path.exists(folder / marker) for marker in _NOT_SOURCE_MARKERS)
    return not (is_marked or folder == home or is_cache_folder(folder.name))
