"""Bytecode of the modules that runs import and of sealed checks, so that runs need not compile them.

A module's bytecode is cached by its path and content, so all trees share it, and a run gets none but that of its own
files. It is written by a sandbox that has no environment and executes none of the files, so it can be trusted.

Most of a large tree is never imported. So runs report the modules that they had to compile, and those are compiled
for the cache once that is cheaper than going on without. Only runs without a patch are heard. A later run can
see which modules have bytecode, so a patch could otherwise pass on what it read in the tests.
"""

import marshal
import os
import threading
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from cachetools import LRUCache, cached

from swe_flywheel.environments.analysis.syntax import parse_code
from swe_flywheel.environments.builds.guest_files import MAIN, guest_files
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.calls.evaluate import compile_call
from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.environments.guest.runtime.messages import BytecodeRequest
from swe_flywheel.environments.guest.runtime.shared_bytecode import bytecode_path
from swe_flywheel.infra.hashing import digest, stable_id
from swe_flywheel.infra.home import write_atomically
from swe_flywheel.infra.sandbox.protocol import SYMLINK, WORK, Command, File, Limits, Sandbox

_WORTH_COMPILING = 512 << 10
"""The bytes of source that take a few times longer to compile than a sandbox takes to start."""
_SMALL_PROJECT = 2 << 20
_SLOWEST_BYTES_PER_SECOND = 1 << 20
_REMEMBERED_BYTES = 96 << 20
_KEPT_VERSIONS = 64
"""How many contents of one path stay on disk."""
_COMPILE_LIMITS = Limits(cpu_seconds=300, wall_seconds=900, memory_mb=2048, processes=8, disk_mb=1024)
warnings.filterwarnings("ignore", module="<call>")


@dataclass
class Module:
    """One content of a Python file, and what the cache knows about it."""

    path: str
    """Its absolute path in a sandbox."""
    source: File
    bytecode: File | None = None
    """None until it has been compiled, and empty if it does not compile without a warning."""
    demand: int = 0
    """How many runs had to compile it. Having other contents in the cache counts as one, unless it is a test."""

    @property
    def size(self) -> int:
        """The source's size in bytes."""
        return len(self.source.data)

    @property
    def is_test(self) -> bool:
        """Whether it is named like a test module or one of the tests' helpers."""
        return is_test(self.path.removeprefix(f"{WORK}/"))


class BytecodeCache:
    """The bytecode of one interpreter, on disk and in memory. If the disk cannot be used, memory alone serves."""

    def __init__(self, folder: Path, sandbox: Sandbox) -> None:
        self._folder = folder
        self._sandbox = sandbox
        self._modules = LRUCache[tuple[str, File], Module](_REMEMBERED_BYTES, lambda module: module.size + 1024)
        self._modules_lock = threading.Lock()
        self._compile_lock = threading.Lock()

    def modules_of(self, files: Tree) -> list[Module]:
        """Return the modules among files that are given by their absolute paths, compiled if that is worth it."""
        with self._modules_lock:
            modules = [self._module(path, file) for path, file in files.items() if _is_module(path, file)]
        wanted = [module for module in modules if module.demand and module.bytecode is None]
        if sum(module.size * module.demand for module in wanted) >= _WORTH_COMPILING:
            self._compile(wanted)
        return modules

    def prepare_for_many_runs(self, files: Tree) -> None:
        """Compile all that runs of these files have imported, however little. A small project is compiled whole."""
        modules = self.modules_of(files)
        is_small = sum(module.size for module in modules) <= _SMALL_PROJECT
        self._compile([module for module in modules if module.demand or is_small])

    def _module(self, path: str, source: File) -> Module:
        module = self._modules.get((path, source))
        if module is None:
            module = Module(path, source)
            if os.path.isdir(self._versions_folder(path)):
                module.bytecode = _read_entry(self._entry(module))
                module.demand = int(not module.is_test)
            self._modules[path, source] = module
        return module

    def _versions_folder(self, path: str) -> Path:
        return self._folder / stable_id(path)

    def _entry(self, module: Module) -> Path:
        return self._versions_folder(module.path) / digest(module.source.data)

    def _compile(self, modules: Sequence[Module]) -> None:
        """Give each module its bytecode, unless another thread or process has made it meanwhile."""
        with self._compile_lock:
            for module in modules:
                module.bytecode = module.bytecode or _read_entry(self._entry(module))
            missing = [module for module in modules if module.bytecode is None]
            if not missing:
                return
            # Under other names, so that no import of the compiler's own can find them.
            numbered = {f".sources/{number}": module.source for number, module in enumerate(missing)}
            request: BytecodeRequest = {"paths": [module.path.removeprefix(f"{WORK}/") for module in missing]}
            argv = [self._sandbox.python, "-S", MAIN]
            files = guest_files("bytecode", request, numbered)
            result = self._sandbox.run(Command(argv, _COMPILE_LIMITS, files, self._sandbox.variables))
            for number, module in enumerate(missing):
                bytecode = result.files.get(str(number), b"") if result.status == 0 else b""
                module.bytecode = File(bytecode)
                if result.status == 0:
                    _write_entry(self._entry(module), bytecode)


@cached(LRUCache(maxsize=8), key=lambda home, sandbox: (home, sandbox.runtime), lock=threading.Lock())
def open_bytecode_cache(home: Path, sandbox: Sandbox) -> BytecodeCache:
    """Return a home's cache for a sandbox's interpreter. All threads share it."""
    return BytecodeCache(home / "cache" / "bytecode" / sandbox.runtime, sandbox)


def bytecode_files(modules: Iterable[Module]) -> dict[str, File]:
    """Return the modules' bytecode, by the absolute paths at which a guest looks for it."""
    return {
        bytecode_path(module.path): module.bytecode for module in modules if module.bytecode and module.bytecode.data
    }


def note_uncompiled(modules: Iterable[Module], report: bytes) -> None:
    """Count the demand for the modules that a run reports to have imported without bytecode."""
    paths = set(report.decode(errors="surrogateescape").split("\0"))
    for module in modules:
        module.demand += module.path in paths


def seconds_for_first_imports(modules: Sequence[Module]) -> int:
    """Return the time that a run needs for compiling if the cache has none of the project yet, and otherwise 0.

    Its limits may have been measured with bytecode, on another machine.
    """
    sources = [module for module in modules if module.path.startswith(WORK) and not module.is_test]
    if any(module.bytecode and module.bytecode.data and module.size for module in sources):
        return 0
    return sum(module.size for module in sources) // _SLOWEST_BYTES_PER_SECOND


def _is_module(path: str, file: File) -> bool:
    return path.endswith(".py") and file.mode != SYMLINK and len(file.data) < _REMEMBERED_BYTES // 2


def _read_entry(entry: Path) -> File | None:
    """Read a cache entry, or return None if it is missing or damaged. Damaged bytecode would fail a right patch."""
    try:
        checksum, _, data = entry.read_bytes().partition(b"\n")
    except OSError:
        return None
    return File(data) if checksum == digest(data).encode() else None


def _write_entry(entry: Path, data: bytes) -> None:
    """Write a cache entry if the disk allows, and remove the oldest versions of its path beyond those that are kept."""
    with suppress(OSError):
        write_atomically(entry, digest(data).encode() + b"\n" + data)
        newest_first = sorted(entry.parent.iterdir(), key=os.path.getmtime, reverse=True)
        for old in newest_first[_KEPT_VERSIONS:]:
            old.unlink()


@lru_cache(maxsize=256)
def bytecode_of_calls(calls: tuple[str, ...]) -> File:
    """Compile calls into one file for the guest, since compiling a sealed check takes longer than running it."""
    codes = {}
    for call in calls:
        with suppress(SyntaxError, ValueError, AssertionError, RecursionError, MemoryError):
            codes[call] = compile_call(parse_code(call))
    return File(MAGIC_NUMBER + marshal.dumps(codes))
