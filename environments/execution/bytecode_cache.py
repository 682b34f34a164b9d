"""Bytecode of a tree's files and of sealed checks, so that runs need not compile them.

A file's bytecode is cached by content. Only a sandbox that executes none of the files writes it, so it can be trusted.
"""

import marshal
import warnings
from contextlib import suppress
from functools import lru_cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.execution.run_guest import run_guest
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.calls.evaluate import compile_call
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.guest.runtime.messages import BytecodeRequest
from swe_flywheel.environments.records import Environment
from swe_flywheel.environments.roles.path_kinds import is_auxiliary
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.sandbox.protocol import File

_COMPILE_SECONDS = 300
_TAG = "tag"
"""The file that holds the interpreter's cache tag, such as `cpython-311`."""
warnings.filterwarnings("ignore", module="<call>")


def bytecode_of(home: Home, environment: Environment, tree: Tree) -> dict[str, tuple[str, File]]:
    """Return the path and content of each Python file's bytecode, by the file's path. Compile what is not cached."""
    folder = home.folder("cache", "bytecode", sandbox_for(home, environment.recipe).runtime)
    sources = [path for path in tree if path.endswith(".py") and content(tree, path) and not is_auxiliary(path)]
    entries = {path: folder / stable_id(path, digest(tree[path].data)) for path in sources}
    cached = {path: _read_entry(entry) for path, entry in entries.items()}
    missing = [path for path in sources if cached[path] is None]
    if missing or not _read_entry(folder / _TAG):
        _compile(home, environment, {path: tree[path] for path in missing}, entries, folder)
        cached |= {path: _read_entry(entries[path]) for path in missing}
    tag = _read_entry(folder / _TAG)
    if not tag:
        return {}
    return {path: (_bytecode_path(path, tag.decode()), File(data)) for path, data in cached.items() if data}


def _bytecode_path(source: str, tag: str) -> str:
    folder, slash, name = source.removesuffix(".py").rpartition("/")
    return f"{folder}{slash}__pycache__/{name}.{tag}.pyc"


def _read_entry(entry: Path) -> bytes | None:
    """Read a cache entry, or return None if it is missing or damaged. Damaged bytecode would fail a right patch."""
    if not entry.exists():
        return None
    checksum, _, data = entry.read_bytes().partition(b"\n")
    return data if checksum == digest(data).encode() else None


def _write_entry(entry: Path, data: bytes) -> None:
    write_atomically(entry, digest(data).encode() + b"\n" + data)


def _compile(home: Home, environment: Environment, sources: Tree, entries: dict[str, Path], folder: Path) -> None:
    """Compile the sources in a sandbox and cache the results. One that does not compile gets an empty entry."""
    # Under other names, so that no import of the compiler's own can find them.
    numbered = {f".sources/{number}": file for number, file in enumerate(sources.values())}
    request: BytecodeRequest = {"paths": list(sources)}
    limits = home.limits(_COMPILE_SECONDS, _COMPILE_SECONDS)
    result = run_guest(home, environment, numbered, "bytecode", request, limits)
    if _TAG in result.files:
        for number, path in enumerate(sources):
            _write_entry(entries[path], result.files.get(str(number), b""))
        _write_entry(folder / _TAG, result.files[_TAG])


@lru_cache(maxsize=256)
def bytecode_of_calls(calls: tuple[str, ...]) -> File:
    """Compile calls into one file for the guest, since compiling a sealed check takes longer than running it."""
    codes = {}
    for call in calls:
        with suppress(SyntaxError, ValueError, AssertionError, RecursionError, MemoryError):
            codes[call] = compile_call(parse_code(call))
    return File(MAGIC_NUMBER + marshal.dumps(codes))
