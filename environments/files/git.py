"""Runs git on trees in memory, with none of the user's configuration, so that equal trees give equal results."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from swe_flywheel.environments.files.trees import Changes, Tree, read_folder
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.sandbox.protocol import File

Branch = tuple[str, Sequence[Changes]]
"""A branch's name, and the changes of each of its commits."""


class GitCommandFailed(FlywheelError):
    """A git command exited with an error. The message is what git printed."""


class GitRepository:
    """One repository, given by its git folder. Calling it runs a git command there."""

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir.resolve()

    def __call__(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run `git` with these arguments, and return its output."""
        variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_DIR": str(self._git_dir),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        try:
            process = subprocess.run(
                ["git", *arguments], input=stdin, capture_output=True, env=variables, cwd=self._git_dir.parent
            )
        except FileNotFoundError:
            raise FlywheelError("git is not installed; install it and try again") from None
        if process.returncode < 0:
            raise FlywheelError(f"git {arguments[0]} was ended by signal {-process.returncode}")
        if process.returncode:
            raise GitCommandFailed(process.stderr.decode(errors="replace").strip())
        return process.stdout

    def commit_trees(self, **trees: Tree) -> None:
        """Make each tree the only commit of the branch that its keyword names."""
        stream = (part for branch, tree in trees.items() for part in _fast_import_commit(branch, tree))
        self("fast-import", "--quiet", stdin=b"".join(stream))

    def add_branches(self, parent: str, branches: Iterable[Branch]) -> None:
        """Create branches that start from the branch `parent`, each with one commit for each set of changes."""
        stream = []
        for branch, commits in branches:
            stream.append(f"reset refs/heads/{branch}\nfrom refs/heads/{parent}^0\n".encode())
            for changes in commits:
                stream += _fast_import_commit(branch, changes)
        self("fast-import", "--quiet", stdin=b"".join(stream))


def _fast_import_commit(branch: str, changes: Changes) -> Iterator[bytes]:
    """Yield the input from which `git fast-import` makes one commit, with a fixed author, time and message."""
    yield f"commit refs/heads/{branch}\ncommitter flywheel <> 946684800 +0000\ndata 14\nStarting tree\n".encode()
    deletions_first = sorted(changes.items(), key=lambda item: item[1] is not None)
    for path, file in deletions_first:
        quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
        if file is None:
            yield f'D "{quoted}"\n'.encode()
        else:
            yield f'M {file.mode:o} inline "{quoted}"\ndata {len(file.data)}\n'.encode()
            yield file.data
            yield b"\n"


@contextmanager
def scratch_repository(**trees: Tree) -> Iterator[GitRepository]:
    """Create a temporary bare repository in which each tree is the branch that its keyword names."""
    with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
        git = GitRepository(Path(folder, "repository"))
        git("init", "--bare", "--quiet", "--template=")
        git.commit_trees(**trees)
        yield git


def init_repository(tree: Tree, root: Path) -> None:
    """Make `root`, where the tree is already written, a repository whose only commit is that tree."""
    git = GitRepository(root / ".git")
    git("init", "--quiet", "--template=", "--initial-branch=main")
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/exclude").write_text("__pycache__/\n.*_cache/\n*.egg-info/\n.venv/\n")
    git.commit_trees(main=tree)
    git("reset", "--quiet")


def repository_files(tree: Tree, branches: Sequence[Branch] = ()) -> dict[str, File]:
    """Return the files under `.git` of a repository that has the tree as `main`, and `branches` on top of it."""
    with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
        root = Path(folder)
        init_repository(tree, root)
        if branches:
            GitRepository(root / ".git").add_branches("main", branches)
        return dict(read_folder(root))
