"""Stage a file or folder beside its target in a user's folder, so that it gets its name only when it is whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from swe_flywheel.infra.errors import InputError


@contextmanager
def staged_beside(target: Path) -> Iterator[Path]:
    """Yield a path with the target's name, in a new folder beside it. No name that is in use there is touched."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=".flywheel-staging-", dir=target.parent)
    except OSError as error:
        raise InputError(f"cannot write to {target.parent}: {error.strerror}") from None
    with staging as folder:
        yield Path(folder, target.name)
