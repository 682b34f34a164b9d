"""Bytecode of a tree's files, kept by content. Only a run that executes none of them writes it."""

import marshal
import warnings
from contextlib import suppress
from functools import lru_cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.builds.builder import run_guest
from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.files.trees import Tree, content
from swe_flywheel.environments.guest.calls.evaluate import compiled
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.path_kinds import is_aside
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home, write_whole
from swe_flywheel.infra.sandbox.protocol import File

_SECONDS = 300
warnings.filterwarnings("ignore", module="<call>")


def bytecode_of(home: Home, environment: Environment, tree: Tree) -> dict[str, tuple[str, File]]:
    """By the source's path, the path and content of its bytecode."""
    folder = home.folder("cache", "bytecode", sandbox_for(home, environment.recipe).runtime)
    sources = [path for path in tree if path.endswith(".py") and content(tree, path) and not is_aside(path)]
    places = {path: folder / stable_id(path, digest(tree[path].data)) for path in sources}
    kept = {path: _read(place) for path, place in places.items()}
    if (due := [path for path in places if kept[path] is None]) or not _read(folder / "tag"):
        _compile(home, environment, {path: tree[path] for path in due}, places, folder)
        kept |= {path: _read(places[path]) for path in due}
    tag, found = (_read(folder / "tag") or b"").decode(), {}
    for path, data in kept.items():
        above, slash, name = path.removesuffix(".py").rpartition("/")
        if tag and data:
            found[path] = f"{above}{slash}__pycache__/{name}.{tag}.pyc", File(data)
    return found


def _read(place: Path) -> bytes | None:
    """None if it is missing or damaged. Damaged bytecode would fail a right patch."""
    stamp, _, data = place.read_bytes().partition(b"\n") if place.exists() else (b"", b"", b"")
    return data if stamp == digest(data).encode() else None


def _write(place: Path, data: bytes) -> None:
    write_whole(place, digest(data).encode() + b"\n" + data)


def _compile(home: Home, environment: Environment, tree: Tree, places: dict[str, Path], folder: Path) -> None:
    # Under another folder, where no import of the compiler's own can find them.
    result = run_guest(
        home, environment, _aside(tree), "bytecode", {"paths": list(tree)}, home.limits(_SECONDS, _SECONDS)
    )
    if "tag" in result.files:
        for number, path in enumerate(tree):
            _write(places[path], result.files.get(str(number), b""))
        _write(folder / "tag", result.files["tag"])


def _aside(tree: Tree) -> Tree:
    return {f".sources/{number}": file for number, file in enumerate(tree.values())}


@lru_cache(maxsize=256)
def bytecode_of_calls(calls: tuple[str, ...]) -> File:
    """Compiling a sealed check takes longer than running it."""
    codes = {}
    for call in calls:
        with suppress(SyntaxError, ValueError, AssertionError, RecursionError, MemoryError):
            codes[call] = compiled(parse_code(call))
    return File(MAGIC_NUMBER + marshal.dumps(codes))
