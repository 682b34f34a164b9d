"""The files with which an exported image runs our grader: this interpreter, its libraries and the grader's modules.

An image's own Python is the project's, which may be too old for our code and reads other syntax. With a copy of ours,
the image and the host apply the same rules. The copy starts through its own dynamic loader, so it needs nothing of the
image's system.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from swe_flywheel import infra
from swe_flywheel.environments.files.trees import Tree, in_folder, tree_digest
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.sandbox.native.toolchains import own_interpreter
from swe_flywheel.infra.sandbox.protocol import TOOLS, File
from swe_flywheel.infra.text import one_line
from swe_flywheel.verifiers.standalone import main

GRADE_COMMAND = f"{TOOLS}/grade"
"""The exported verifier's path in an image."""
PYTHON_COMMAND = f"{TOOLS}/python"
"""The path in an image of the interpreter that can import our code."""
IMPORT_GRADER = f"from {main.__name__} import main"
_ROOT = f"{TOOLS}/runtime"
_PACKAGE = Path(infra.__file__).parents[1]
_LAYERS = ("infra", "environments", "verifiers")
_EXECUTABLE = 0o100755
_PYTHON_SCRIPT = """#!/bin/sh
exec {root}/lib/{loader} --library-path {root}/lib {root}/bin/python -X utf8 "$@"
"""
# Even a grader that cannot start must not exit with the status of a fail.
_GRADE_SCRIPT = f"""#!/bin/sh
{PYTHON_COMMAND} -c 'import sys; {IMPORT_GRADER}; sys.exit(10 + main(*sys.argv[1:]))' "$@"
case $? in
{10 + main.PASS}) exit {main.PASS} ;;
{10 + main.FAIL}) exit {main.FAIL} ;;
*) exit {main.ERROR} ;;
esac
"""
_LIST_IMPORTS = f"""
import json, sys
sys.path[:] = sys.argv[1:]
{IMPORT_GRADER}
print(json.dumps({{name: vars(module).get("__file__") for name, module in list(sys.modules.items())}}))
"""


class _SharedLibraries(NamedTuple):
    """The dynamic loader, and the libraries that it loads for some programs."""

    loader: Path
    libraries: set[Path]


def runtime_files() -> Tree:
    """Return the interpreter, the modules and the two commands, by their paths from an image's root."""
    interpreter = Path(own_interpreter().path)
    imported = _modules_imported_by_grader()
    extensions = [file for file in imported.values() if file and file.endswith(".so")]
    shared = _shared_libraries([str(interpreter), *extensions])
    # Whole packages go in, and the whole standard library, since a function may import more of them later.
    top_names = {name.partition(".")[0] for name, file in imported.items() if file} | sys.stdlib_module_names
    runtime = {
        "bin/python": File(interpreter.read_bytes(), _EXECUTABLE),
        "bin/python._pth": File(b"../modules\n"),  # It makes that the whole import path, whatever the variables say.
        **{f"lib/{path.name}": File(path.read_bytes(), _EXECUTABLE) for path in {shared.loader, *shared.libraries}},
        **in_folder("modules", dict(_module_files(top_names - {_PACKAGE.name}))),
        **in_folder(f"modules/{_PACKAGE.name}", _own_code()),
    }
    python_script = _PYTHON_SCRIPT.format(root=_ROOT, loader=shared.loader.name)
    return {
        **in_folder(_ROOT.lstrip("/"), runtime),
        PYTHON_COMMAND.lstrip("/"): File(python_script.encode(), _EXECUTABLE),
        GRADE_COMMAND.lstrip("/"): File(_GRADE_SCRIPT.encode(), _EXECUTABLE),
    }


@cache
def grader_release() -> str:
    """Hash the code that goes into images. Their names include this, since checks need the grader of their release."""
    return tree_digest(_own_code())[:8]


def _own_code() -> Tree:
    """Return the layers that the grader is made of, by their paths inside our package."""
    paths = [_PACKAGE / "__init__.py", *(path for layer in _LAYERS for path in (_PACKAGE / layer).rglob("*.py"))]
    return {path.relative_to(_PACKAGE).as_posix(): File(path.read_bytes()) for path in paths}


def _modules_imported_by_grader() -> dict[str, str | None]:
    """Import the grader in a new process, and return the file of each module that is loaded then, by its name."""
    import_path = [str(_PACKAGE.parent), *sys.path]
    return dict(json.loads(_output_of([sys.executable, "-I", "-S", "-c", _LIST_IMPORTS, *import_path])))


def _module_files(top_names: Iterable[str]) -> Iterator[tuple[str, File]]:
    """Yield the files of these top-level modules and packages, less bytecode. Built-in and absent ones have none."""
    for name in top_names:
        spec = importlib.util.find_spec(name)
        # A frozen module's source is found through its state, and the interpreter looks for some of those files.
        origin = spec and (spec.origin if spec.has_location else getattr(spec.loader_state, "filename", None))
        if not origin:
            continue
        module = Path(origin)
        if module.stem != "__init__":
            yield module.name, File(module.read_bytes())
            continue
        for path in module.parent.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(module.parent.parent).as_posix(), File(path.read_bytes())


def _shared_libraries(programs: list[str]) -> _SharedLibraries:
    """Ask `ldd` what the programs need. It names the loader by its path alone."""
    listing = _output_of(["ldd", *programs]) if sys.platform == "linux" else ""
    loader = re.search(r"^\t(/.*/ld[-.\d][^/ ]*) ", listing, re.M)
    if not loader:
        raise FlywheelError("images can be built only on Linux, by a Python that is dynamically linked")
    libraries = re.findall(r"^\t(?:.* => )?(/.*) \(0x", listing, re.M)
    return _SharedLibraries(Path(loader[1]), {Path(os.path.normpath(path)) for path in libraries})


def _output_of(command: list[str]) -> str:
    try:
        process = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise FlywheelError(f"cannot run {command[0]}: {error.strerror}") from None
    if process.returncode:
        raise FlywheelError(f"cannot list the grader's files: {one_line(process.stderr[-300:])}")
    return process.stdout
