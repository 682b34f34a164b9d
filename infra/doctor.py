"""What works on this machine, and how to mend what does not."""

import importlib.metadata
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.infra.clients import package_index as index
from swe_flywheel.infra.errors import FlywheelError, cause_of
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.cluster import connected, for_workers, worker_home
from swe_flywheel.infra.sandbox.native.toolchains import minor
from swe_flywheel.infra.sandbox.selection import chosen_backend, open_backend, try_out
from swe_flywheel.infra.text import one_line, without_credentials

_NEEDED_GB = 2
# A kernel setting, the value at which it blocks the native sandbox, and one at which it does not.
_NAMESPACE_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str
    mend: str = ""


class DoctorCheck(TypedDict):
    """A `Check` as JSON."""

    name: str
    ok: bool
    detail: str
    mend: str


class DoctorReport(TypedDict):
    """The result of `flywheel doctor`."""

    ok: bool
    checks: list[DoctorCheck]


def doctor_report(ok: bool, checks: Iterable[Check]) -> DoctorReport:
    """Convert checks to the result of `flywheel doctor`."""
    rows = [DoctorCheck(name=check.name, ok=check.ok, detail=check.detail, mend=check.mend) for check in checks]
    return DoctorReport(ok=ok, checks=rows)


def examine_machine(home: Home) -> tuple[bool, list[Check]]:
    """Whether mining and grading can run, and each check."""
    git = shutil.which("git")
    checks = [
        Check("git", bool(git), git or "not found", "" if git else "install git"),
        _attempt("native", lambda: _sandbox(home, "native"), native_mend(sys.platform, Path("/proc/sys"))),
        _attempt("docker", lambda: _docker(home)),
        _attempt("package index", lambda: _index(home)),
        _attempt("interpreters", lambda: _interpreters(home)),
        _attempt("training", _training),
        _attempt("disk", lambda: _disk(home)),
    ]
    working = {check.name for check in checks if check.ok}
    backend = chosen_backend(home.path, home.settings.sandbox)
    return bool(git and working & ({"native", "docker"} if backend == "auto" else {backend})), checks


def examine_cluster(home: Home) -> tuple[bool, list[Check]]:
    """Whether every worker can do its share, and each check."""
    with connected(home) as client:
        blob, ours = home.blobs.put(os.urandom(32)), importlib.metadata.version("swe-flywheel")
        checks = [_attempt("store", lambda: f"answers, with {home.store.engine.dialect.name}")]
        for worker in sorted(client.nthreads()):
            try:
                found = client.run(_examine_worker, for_workers(home), blob, ours, workers=[worker])[worker]
            except Exception as error:
                found = [Check("package", False, one_line(str(error)), f"install swe-flywheel {ours} there")]
            checks += [one._replace(name=f"{worker}: {one.name}") for one in found]
    return all(one.ok for one in checks), checks


def _examine_worker(sent: Home, blob: str, wanted: str) -> list[Check]:
    home, version = worker_home(sent), importlib.metadata.version("swe-flywheel")
    return [
        Check("package", version == wanted, f"swe-flywheel {version}", f"install {wanted}" * (version != wanted)),
        _attempt("sandbox", lambda: f"{home.sandbox.name} runs {try_out(home.sandbox)}"),
        _attempt("blobs", lambda: home.blobs.put(home.blobs.get(blob) + os.urandom(8)) and "reads ours, and writes"),
        _attempt("package index", lambda: _index(home)),
        _attempt("disk", lambda: f"{_disk(home)} for {home.path}"),
    ]


def native_mend(platform: str, kernel_settings: Path) -> str:
    if platform != "linux":
        return "macOS and Windows need Docker: start Docker Desktop, and `auto` will use it"
    for name, blocking, allowing in _NAMESPACE_SWITCHES:
        with suppress(OSError):
            if kernel_settings.joinpath(*name.split(".")).read_text().strip() == blocking:
                which = " (the default on Ubuntu 24.04)" if "apparmor" in name else ""
                return f"user namespaces are restricted{which}: run `sudo sysctl -w {name}={allowing}`, or use Docker"
    return "allow unprivileged user namespaces (containers often forbid them), or use --sandbox docker"


def _attempt(name: str, check: Callable[[], str], mend: str = "") -> Check:
    try:
        return Check(name, True, check())
    except (FlywheelError, OSError) as error:
        cause, _, advice = cause_of(error).rpartition("; ")
        return Check(name, False, cause or advice, mend or (advice if cause else ""))


def _sandbox(home: Home, backend: str) -> str:
    return f"runs {try_out(open_backend(backend, home.path, home.settings.sandbox))}"


def _docker(home: Home) -> str:
    from swe_flywheel.infra.sandbox.docker.sandbox import check_image

    image = home.settings.sandbox.image
    return _sandbox(home, "docker") if check_image(image) else f"an engine answers, and will pull {image} on first use"


def _index(home: Home) -> str:
    url = index.index_url(home.settings.build)
    index.index_hosts(url)
    return f"{without_credentials(url)} answers"


def _interpreters(home: Home) -> str:
    found = sorted(open_backend("native", home.path, home.settings.sandbox).versions(), key=minor)
    return f"the native sandbox can build with Python {', '.join(found)}"


def _training() -> str:
    try:
        return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "transformers", "peft"))
    except importlib.metadata.PackageNotFoundError as error:
        mend = "only `run`, `rollout`, `train` and `eval` need it: pip install '.[train]'"
        raise FlywheelError(f"{error.name} is not installed; {mend}") from error


def _disk(home: Home) -> str:
    free = shutil.disk_usage(next(path for path in (home.path, *home.path.parents) if path.exists())).free / 1e9
    if free < _NEEDED_GB:
        raise FlywheelError(f"only {free:.1f} GB is free; free some space, or choose another --home")
    return f"{free:.0f} GB free"
