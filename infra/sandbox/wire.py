"""The host's side of the conversation with a supervisor."""

import json
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.inside.supervisor import PROXY_PORT, STARTED
from swe_flywheel.infra.sandbox.protocol import SYSTEM_PATH, Command, Result
from swe_flywheel.infra.text import one_line

GRACE_SECONDS = 120
"""How long after the wall cap a silent supervisor is given up."""

# Fixed, so that a verdict depends on neither the host nor chance.
FIXED_VARIABLES = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PATH": SYSTEM_PATH,
    "PYTHONHASHSEED": "0",
    "TZ": "UTC",
}


@contextmanager
def watchdog(wall_seconds: float, give_up: Callable[[], None]) -> Iterator[None]:
    timer = threading.Timer(wall_seconds + GRACE_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def encode_request(command: Command, proxy: str | None, **options: Any) -> bytes:
    variables = FIXED_VARIABLES | dict(command.variables)
    if proxy:
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        variables |= dict.fromkeys(names, f"http://127.0.0.1:{PROXY_PORT}")
    header = {
        "argv": list(command.argv),
        "variables": variables,
        "limits": asdict(command.limits),
        "scratch": command.scratch_mb,
        "proxy": proxy,
        "files": [(path, file.mode, len(file.data)) for path, file in command.files.items()],
        **options,
    }
    return b"".join([json.dumps(header).encode(), b"\n", *(file.data for file in command.files.values())])


def decode_reply(reply: bytes, complaints: bytes, backend: str) -> Result:
    if not reply.startswith(STARTED):
        lines = complaints.decode(errors="replace").strip().splitlines() or ["it ended without a word"]
        raise SandboxError(f"the {backend} sandbox did not start: {one_line(lines[-1])}; run `flywheel doctor`")
    line, _, body = reply.removeprefix(STARTED).partition(b"\n")
    header = json.loads(line) if line.endswith(b"}") else None
    if header is None or len(body) != sum(size for _, size in header["sizes"]):
        return Result(-signal.SIGKILL, "lost", complaints, {}, 0.0, 0.0)
    files, offset = {}, 0
    for name, size in header.pop("sizes"):
        files[name], offset = body[offset : offset + size], offset + size
    return Result(output=files.pop(""), files=files, **header)
