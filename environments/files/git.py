"""Git as a pure function of trees: no work tree, and none of the user's configuration."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from swe_flywheel.environments.files.trees import Changes, Tree, read_folder
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.sandbox.protocol import File


class GitRefused(FlywheelError):
    pass


class Plumbing:
    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir.resolve()

    def __call__(self, *arguments: str, stdin: bytes = b"") -> bytes:
        variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_DIR": str(self._git_dir),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        try:
            done = subprocess.run(
                ["git", *arguments], input=stdin, capture_output=True, env=variables, cwd=self._git_dir.parent
            )
        except FileNotFoundError:
            raise FlywheelError("git is not installed; install it and try again") from None
        if done.returncode < 0:
            raise FlywheelError(f"git {arguments[0]} was ended by signal {-done.returncode}")
        if done.returncode:
            raise GitRefused(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def commit(self, **trees: Tree) -> None:
        """Make each tree the one root commit of a branch."""
        stream = (part for branch, tree in trees.items() for part in _commit(branch, tree))
        self("fast-import", "--quiet", stdin=b"".join(stream))

    def branch_off(self, parent: str, branches: Iterable[tuple[str, Sequence[Changes]]]) -> None:
        """Each branch gets a commit for each of its changes."""
        stream = []
        for branch, steps in branches:
            stream.append(f"reset refs/heads/{branch}\nfrom refs/heads/{parent}^0\n".encode())
            stream += [part for changes in steps for part in _commit(branch, changes)]
        self("fast-import", "--quiet", stdin=b"".join(stream))


def _commit(branch: str, changes: Changes) -> Iterator[bytes]:
    yield f"commit refs/heads/{branch}\ncommitter flywheel <> 946684800 +0000\ndata 14\nStarting tree\n".encode()
    for path, file in sorted(changes.items(), key=lambda item: item[1] is not None):
        quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
        if file is None:
            yield f'D "{quoted}"\n'.encode()
        else:
            yield from (f'M {file.mode:o} inline "{quoted}"\ndata {len(file.data)}\n'.encode(), file.data, b"\n")


@contextmanager
def scratch_repository(**trees: Tree) -> Iterator[Plumbing]:
    with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
        git = Plumbing(Path(folder, "repository"))
        git("init", "--bare", "--quiet", "--template=")
        git.commit(**trees)
        yield git


def start_history(tree: Tree, root: Path) -> None:
    """Give a written tree a repository whose only commit is that tree."""
    git = Plumbing(root / ".git")
    git("init", "--quiet", "--template=", "--initial-branch=main")
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/exclude").write_text("__pycache__/\n.*_cache/\n*.egg-info/\n.venv/\n")
    git.commit(main=tree)
    git("reset", "--quiet")


def history_of(tree: Tree, branches: Sequence[tuple[str, Sequence[Changes]]] = ()) -> dict[str, File]:
    """The files of that repository."""
    with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
        start_history(tree, root := Path(folder))
        if branches:
            Plumbing(root / ".git").branch_off("main", branches)
        return dict(read_folder(root))
