"""The `sources` commands: list the sources, show what mining did with one, and open a shell in its build."""

from dataclasses import replace
from typing import Literal

from typing_extensions import TypedDict

from swe_flywheel.environments.builds.command import build_command
from swe_flywheel.environments.builds.guest_files import sandbox_for
from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.guest.build.main import TERMINAL
from swe_flywheel.environments.records import MiningAttempt, Rejection, Source
from swe_flywheel.environments.sources.fetch import FetchedSource, SourceLocation, locate, project_name
from swe_flywheel.environments.sources.mining_log import (
    CpuSeconds,
    Funnel,
    cpu_seconds_of,
    current_rejections,
    funnel,
    latest_attempts,
    tasks_in_sets,
)
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.sandbox.terminal import terminal
from swe_flywheel.infra.settings.sections import Kind, SourceSettings, Split
from swe_flywheel.infra.text import join_first_few

_SHELL_SECONDS = 8 * 3600
SourceState = Literal["new", "unfinished", "failed", "mined"]
"""An unfinished source is being mined, or the command that mined it was interrupted."""


class SourceStatus(TypedDict):
    """Which source this is, and how the latest attempt to mine it ended."""

    id: str
    name: str
    location: str
    subfolder: str
    state: SourceState
    license: str | None
    error: str | None


class SourceSummary(SourceStatus, Funnel):
    """One row of `sources list`."""

    split: Split | Literal["by function"] | None
    tasks: int


class CredentialFate(TypedDict):
    """A credential that was committed to a source, and what was done with it."""

    path: str
    fate: str


class RejectedCandidate(TypedDict):
    """A candidate that did not become a task, and why."""

    kind: Kind
    commit: str | None
    focus: str
    reason: str
    detail: str
    cpu_seconds: CpuSeconds | None


class SourceLog(SourceStatus):
    """What `sources log` shows, apart from the lost tests."""

    log: str
    """The output of the build."""
    credentials: list[CredentialFate]
    rejections: list[RejectedCandidate]


class ShellResult(TypedDict):
    """The exit status and the output of `sources shell`."""

    status: int
    output: str


def known_sources(home: Home) -> dict[str, SourceSettings]:
    """Return the settings of each source that was mined or is configured, by id. Configured settings win."""
    attempts = latest_attempts(home.store)
    mined = {source_id: SourceSettings.model_validate(attempt.settings) for source_id, attempt in attempts.items()}
    configured = {locate(settings, must_exist=False).id: settings for settings in home.settings.sources}
    return mined | configured


def find_source(home: Home, name: str) -> SourceLocation:
    """Find a known source by its location, or else by its project's name or the start of its id."""
    known = [locate(settings, must_exist=False) for settings in known_sources(home).values()]
    named = locate(SourceSettings(location=name), must_exist=False)
    matches = [source for source in known if source.public_address == named.public_address]
    if not matches:
        project = project_name(name)
        matches = [source for source in known if source.repository == project or source.id.startswith(name.lower())]
    if len(matches) > 1:
        raise InputError(
            f"{name!r} fits several sources; give one's id: {join_first_few(source.id for source in matches)}"
        )
    if not matches:
        raise InputError(f"unknown source {name!r}; `flywheel sources list` shows them")
    return matches[0]


def list_sources(home: Home) -> list[SourceSummary]:
    """Summarise every known source: its state, its split, and how many of its candidates became tasks."""
    attempts = latest_attempts(home.store)
    all_tasks = tasks_in_sets(home.store)
    all_rejections = current_rejections(home.store, all_tasks)
    summaries: list[SourceSummary] = []
    for source_id, settings in known_sources(home).items():
        record = home.store.get(Source, source_id)
        tasks = [task for task in all_tasks if task.source == source_id]
        rejections = [rejection for rejection in all_rejections if rejection.source == source_id]
        summaries.append(
            {
                **_status(locate(settings, must_exist=False), attempts.get(source_id)),
                "split": record.split if record else None,
                "tasks": len(tasks),
                **funnel(tasks, rejections),
            }
        )
    return summaries


def source_log(home: Home, location: SourceLocation) -> SourceLog:
    """Report the latest attempt to mine a source: its build's output, its credentials and its rejections."""
    attempt = latest_attempts(home.store).get(location.id)
    credentials = attempt.credentials if attempt else {}
    rejections = current_rejections(home.store, tasks_in_sets(home.store), location.id)
    return {
        **_status(location, attempt),
        "log": home.blobs.get(attempt.log).decode() if attempt and attempt.log else "",
        "credentials": [{"path": path, "fate": fate} for path, fate in credentials.items()],
        "rejections": [_rejected_candidate(rejection) for rejection in rejections],
    }


def _status(location: SourceLocation, attempt: MiningAttempt | None) -> SourceStatus:
    state: SourceState = "new"
    if attempt and not attempt.finished:
        state = "unfinished"
    elif attempt:
        state = "failed" if attempt.error else "mined"
    return {
        "id": location.id,
        "name": location.repository,
        "location": location.public_address,
        "subfolder": location.subfolder,
        "state": state,
        "license": attempt.license if attempt else None,
        "error": attempt.error if attempt else None,
    }


def _rejected_candidate(rejection: Rejection) -> RejectedCandidate:
    return {
        "kind": rejection.kind,
        "commit": rejection.commit,
        "focus": rejection.focus,
        "reason": rejection.reason,
        "detail": rejection.detail,
        "cpu_seconds": cpu_seconds_of(rejection),
    }


def open_shell(home: Home, fetched: FetchedSource, line: str | None) -> ShellResult:
    """Build a source as mining would, then run the command `line` in the build, or an interactive shell.

    The shell opens even if the build failed, since that is when it is needed.
    """
    provisioner = Provisioner(home, on_threads, fetched.location.settings.recipe)
    snapshot = store_tree(home.blobs, fetched.tree)
    order = provisioner.orders(snapshot, fetched.version, fetched.date)[0].without_locks()
    command = build_command(home, order, shell=line or "")
    limits = replace(command.limits, cpu_seconds=_SHELL_SECONDS, wall_seconds=_SHELL_SECONDS)
    with terminal(interactive=not line) as (socket, printed):
        command = replace(command, limits=limits, read_only={**command.read_only, TERMINAL: socket})
        result = sandbox_for(home, order.recipe).run(command)
    if result.exceeded:
        raise FlywheelError(f"the shell ended: it exceeded the {result.exceeded} limit")
    if not printed:
        raise FlywheelError(f"the shell ended: {result.output.decode(errors='replace')}")
    return {"status": result.status, "output": "".join(printed)}
