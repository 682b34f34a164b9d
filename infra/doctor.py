"""Check what works on this machine or on the cluster, and say how to fix what does not."""

import importlib.metadata
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.infra.clients.package_index import index_hosts, index_url
from swe_flywheel.infra.errors import FlywheelError, problem_and_advice
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.cluster import connect_to_cluster, for_workers, worker_home
from swe_flywheel.infra.sandbox.native.toolchains import minor_version
from swe_flywheel.infra.sandbox.selection import chosen_backend, open_backend, run_trial
from swe_flywheel.infra.text import one_line, without_credentials

_NEEDED_GB = 2


class _KernelSwitch(NamedTuple):
    """A kernel setting that can forbid user namespaces."""

    name: str
    blocking: str
    allowing: str
    remark: str = ""


_NAMESPACE_SWITCHES = (
    _KernelSwitch("kernel.apparmor_restrict_unprivileged_userns", "1", "0", " (the default on Ubuntu 24.04)"),
    _KernelSwitch("kernel.unprivileged_userns_clone", "0", "1"),
    _KernelSwitch("user.max_user_namespaces", "0", "15000"),
)


class Check(NamedTuple):
    """The result of one check."""

    name: str
    ok: bool
    detail: str
    mend: str = ""
    """What to do if it failed."""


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


def check_machine(home: Home) -> tuple[bool, list[Check]]:
    """Check this machine. Return whether mining and grading can run on it, and every check."""
    git = shutil.which("git")
    native_advice = native_sandbox_advice(sys.platform, Path("/proc/sys"))
    sandboxes = [
        _run_check("native", lambda: _check_sandbox(home, "native"), native_advice),
        _run_check("docker", lambda: _check_docker(home)),
    ]
    checks = [
        Check("git", True, git) if git else Check("git", False, "not found", "install git"),
        *sandboxes,
        _run_check("package index", lambda: _check_index(home)),
        _run_check("interpreters", lambda: _check_interpreters(home)),
        _run_check("training", _check_training_packages),
        _run_check("disk", lambda: _check_disk(home)),
    ]
    backend = chosen_backend(home.path, home.settings.sandbox)
    has_sandbox = any(check.ok and backend in ("auto", check.name) for check in sandboxes)
    return bool(git) and has_sandbox, checks


def check_cluster(home: Home) -> tuple[bool, list[Check]]:
    """Check the store and each worker of the team's cluster. Return whether all of it works, and every check."""
    with connect_to_cluster(home) as client:
        blob = home.blobs.put(os.urandom(32))
        version = importlib.metadata.version("swe-flywheel")
        checks = [_run_check("store", lambda: f"answers, with {home.store.engine.dialect.name}")]
        for worker in sorted(client.nthreads()):
            try:
                worker_checks = client.run(_check_worker, for_workers(home), blob, version, workers=[worker])[worker]
            except Exception as error:
                worker_checks = [Check("package", False, one_line(str(error)), f"install swe-flywheel {version} there")]
            checks += [check._replace(name=f"{worker}: {check.name}") for check in worker_checks]
    return all(check.ok for check in checks), checks


def _check_worker(coordinator_home: Home, blob: str, coordinator_version: str) -> list[Check]:
    """Run a worker's checks, on that worker. `blob` is one that the coordinator has just written."""
    home = worker_home(coordinator_home)
    version = importlib.metadata.version("swe-flywheel")
    matches = version == coordinator_version
    return [
        Check("package", matches, f"swe-flywheel {version}", "" if matches else f"install {coordinator_version}"),
        _run_check("sandbox", lambda: f"{home.sandbox.name} runs {run_trial(home.sandbox)}"),
        _run_check("blobs", lambda: _check_blobs(home, blob)),
        _run_check("package index", lambda: _check_index(home)),
        _run_check("disk", lambda: f"{_check_disk(home)} for {home.path}"),
    ]


def native_sandbox_advice(platform: str, kernel_settings: Path) -> str:
    """Say what to do if the native sandbox does not work here. `kernel_settings` is `/proc/sys`."""
    if platform != "linux":
        return "macOS and Windows need Docker: start Docker Desktop, and `auto` will use it"
    for name, blocking, allowing, remark in _NAMESPACE_SWITCHES:
        with suppress(OSError):
            if kernel_settings.joinpath(*name.split(".")).read_text().strip() == blocking:
                return f"user namespaces are restricted{remark}: run `sudo sysctl -w {name}={allowing}`, or use Docker"
    return "allow unprivileged user namespaces (containers often forbid them), or use --sandbox docker"


def _run_check(name: str, check: Callable[[], str], advice: str = "") -> Check:
    """Call `check`, which returns a detail or raises. `advice` takes the place of the error's own."""
    try:
        return Check(name, True, check())
    except (FlywheelError, OSError) as error:
        problem, errors_advice = problem_and_advice(error)
        return Check(name, False, problem, advice or errors_advice)


def _check_sandbox(home: Home, backend: str) -> str:
    return f"runs {run_trial(open_backend(backend, home.path, home.settings.sandbox))}"


def _check_docker(home: Home) -> str:
    from swe_flywheel.infra.sandbox.docker.sandbox import check_image

    image = home.settings.sandbox.image
    if not check_image(image):
        return f"an engine answers, and will pull {image} on first use"
    return _check_sandbox(home, "docker")


def _check_blobs(home: Home, blob: str) -> str:
    home.blobs.put(home.blobs.get(blob) + os.urandom(8))
    return "reads ours, and writes"


def _check_index(home: Home) -> str:
    url = index_url(home.settings.build)
    index_hosts(url)
    return f"{without_credentials(url)} answers"


def _check_interpreters(home: Home) -> str:
    versions = sorted(open_backend("native", home.path, home.settings.sandbox).versions(), key=minor_version)
    return f"the native sandbox can build with Python {', '.join(versions)}"


def _check_training_packages() -> str:
    try:
        return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "transformers", "peft"))
    except importlib.metadata.PackageNotFoundError as error:
        advice = "only `run`, `rollout`, `train` and `eval` need it: pip install '.[train]'"
        raise FlywheelError(f"{error.name} is not installed", advice=advice) from error


def free_disk_bytes(home: Home) -> int:
    """Return the free space on the home's disk, even if the home has not been made yet."""
    existing = next(path for path in (home.path, *home.path.parents) if path.exists())
    return shutil.disk_usage(existing).free


def _check_disk(home: Home) -> str:
    free_gb = free_disk_bytes(home) / 1e9
    if free_gb < _NEEDED_GB:
        raise FlywheelError(f"only {free_gb:.1f} GB is free", advice="free some space, or choose another --home")
    return f"{free_gb:.0f} GB free"
