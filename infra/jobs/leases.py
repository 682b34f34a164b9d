"""A lease is a file that keeps changing while a job is wanted. Nothing else reaches a job on another machine."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RENEWAL_SECONDS = 10


@contextmanager
def held_lease(folder: Path) -> Iterator[Path]:
    """Create a lease in `folder`, and renew it during the block. This ends any lease that a killed launcher left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    lease = folder / secrets.token_hex(4)
    released = threading.Event()
    lease.touch()

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                lease.write_text(secrets.token_hex(4))

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield lease
    finally:
        released.set()
        renewing.join()
        lease.unlink(missing_ok=True)
