"""The host's side of the exchange with a supervisor: encode its request, and decode its reply."""

import json
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.inside.messages import LimitsMessage, RequestOptions, SupervisorReply, SupervisorRequest
from swe_flywheel.infra.sandbox.inside.supervisor import PROXY_PORT, STARTED
from swe_flywheel.infra.sandbox.protocol import SYSTEM_PATH, Command, Result
from swe_flywheel.infra.text import one_line

GRACE_SECONDS = 120
"""How long the host waits for a silent supervisor after the wall-clock limit."""

FIXED_VARIABLES = {
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PATH": SYSTEM_PATH,
    "PYTHONHASHSEED": "0",
    "TZ": "UTC",
}
"""Every command starts with these, so that a verdict depends on neither the host nor chance."""
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


@contextmanager
def watchdog(wall_seconds: float, give_up: Callable[[], None]) -> Iterator[None]:
    """Call `give_up` from another thread if the block outlasts `wall_seconds` by the grace period."""
    timer = threading.Timer(wall_seconds + GRACE_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def encode_request(command: Command, options: RequestOptions, proxy: str | None = None) -> bytes:
    """Encode a command for a supervisor. `proxy` is the path, in the sandbox, of the proxy's socket."""
    variables = FIXED_VARIABLES | dict(command.variables)
    if proxy:
        variables |= dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PROXY_PORT}")
    limits = command.limits
    header: SupervisorRequest = {
        "argv": list(command.argv),
        "variables": variables,
        "limits": LimitsMessage(
            cpu_seconds=limits.cpu_seconds,
            wall_seconds=limits.wall_seconds,
            memory_mb=limits.memory_mb,
            processes=limits.processes,
            disk_mb=limits.disk_mb,
            output_mb=limits.output_mb,
        ),
        "scratch": command.scratch_mb,
        "proxy": proxy,
        "files": [(path, file.mode, len(file.data)) for path, file in command.files.items()],
        "removed": list(command.removed),
        **options,
    }
    return b"".join([json.dumps(header).encode(), b"\n", *(file.data for file in command.files.values())])


def decode_reply(stdout: bytes, stderr: bytes, backend: str) -> Result:
    """Decode what a supervisor wrote. Raise `SandboxError` if it never started the command.

    A reply that is cut short means that the supervisor was killed afterwards, which is reported as `lost`.
    """
    if not stdout.startswith(STARTED):
        raise not_started(stderr, backend)
    line, _, body = stdout.removeprefix(STARTED).partition(b"\n")
    header: SupervisorReply | None = json.loads(line) if line.endswith(b"}") else None
    if header is None or len(body) != sum(size for _, size in header["sizes"]):
        return Result(-signal.SIGKILL, "lost", stderr, {}, 0.0, 0.0)
    files = {}
    offset = 0
    for name, size in header["sizes"]:
        files[name] = body[offset : offset + size]
        offset += size
    output = files.pop("")
    return Result(header["status"], header["exceeded"], output, files, header["cpu_seconds"], header["wall_seconds"])


def not_started(stderr: bytes, backend: str) -> SandboxError:
    """Make the error for a supervisor that ended before it was ready."""
    lines = stderr.decode(errors="replace").strip().splitlines() or ["it printed nothing"]
    return SandboxError(f"the {backend} sandbox did not start: {one_line(lines[-1])}", advice="run `flywheel doctor`")
