"""A file that changes for as long as a job is wanted. It is all that reaches a job on another machine."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RENEWAL_SECONDS = 10


@contextmanager
def held_lease(folder: Path) -> Iterator[Path]:
    """Taking one ends any that a killed launcher left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    lease, over = folder / secrets.token_hex(4), threading.Event()
    lease.touch()

    def renew() -> None:
        while not over.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                lease.write_text(secrets.token_hex(4))

    (renewing := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield lease
    finally:
        over.set()
        renewing.join()
        lease.unlink(missing_ok=True)
