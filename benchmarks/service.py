"""Measure whether the store stays fast with 100,000 rollouts, and whether the HTTP service holds 64 clients."""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import requests
from support.reporting import Target, at_least, at_most, command_line, make_parser, new_home, report, seconds_for

from swe_flywheel import Flywheel
from swe_flywheel.api.service.options import TOKEN_VARIABLE
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.storage.records import Record
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.records import AuditPass, CheckResult, Grade, Label, Rollout, VerdictName

if TYPE_CHECKING:  # The grading benchmark imports this module, and measures its own memory.
    from swe_flywheel.api.results import HomeStatus

SOURCES = ["pypi:funcy==2.0"]
FEW_ROLLOUTS = 100
MANY_ROLLOUTS = 100_000
MOST_SLOWDOWN = 2
COMMAND_REPEATS = 3
PYTHON_REPEATS = 15
CLIENTS = 64
SMALL_QUEUE = 4
_FILLED_RECORDS = (Rollout, Grade, CheckResult, Label, AuditPass)
_NOT_COPIED = ["store.db", "store.db-wal", "store.db-shm", "prefect"]


class KnownVerdict(NamedTuple):
    """A patch for a task, and the verdict that it must get."""

    task: str
    patch: bytes
    verdict: VerdictName


class ServiceReply(NamedTuple):
    """The service's answer to one submission."""

    status: int
    """0 if no answer came."""
    body: Any


def store_targets(home: Home) -> Iterator[Target]:
    """Time three operations on a small store and a large one, in Python and as commands.

    Every rollout is of the graded task, and gold is cached after its first run, so the store is most of the cost.
    """
    case = active_cases(home.store, "default")[0]
    operations: dict[str, tuple[list[str], Callable[[Flywheel], object]]] = {
        "status": (["status"], Flywheel.status),
        "tasks list": (["tasks", "list"], Flywheel.tasks_list),
        "grade": (["grade", case.task.id, "--gold"], lambda api: api.grade(case.task.id, gold=True)),
    }
    with _copy_home(home) as small, _copy_home(home) as large:
        _fill_store(small, case, FEW_ROLLOUTS)
        _fill_store(large, case, MANY_ROLLOUTS)
        small_api, large_api = (Flywheel(copy.path, config=_config_file(copy)) for copy in (small, large))
        for name, (arguments, method) in operations.items():
            yield _slowdown(f"{name} in Python", partial(method, small_api), partial(method, large_api), PYTHON_REPEATS)
            on_small, on_large = (partial(_run_quietly, copy, *arguments) for copy in (small, large))
            yield _slowdown(f"{name} as a command", on_small, on_large, COMMAND_REPEATS)


def _fill_store(home: Home, case: Case, rollouts: int) -> None:
    patch = home.blobs.put(b"")
    with home.store.batched() as add:
        for first in range(0, rollouts, FEW_ROLLOUTS):
            ids = [stable_id(number) for number in range(first, first + FEW_ROLLOUTS)]
            add(_audited_rollouts(case, patch, ids))
    assert home.store.count(Rollout) == rollouts


def _audited_rollouts(case: Case, patch: str, ids: list[str]) -> Iterator[Record]:
    """Yield all the records that failed rollouts with these ids have after an audit."""
    task = case.task.id
    version = case.verifier.version
    reasons = ("a test failed",)
    yield AuditPass(id=ids[0], task=task, version=version, rollouts=ids, reached=True)
    for name in ids:
        yield Rollout(id=name, task=task, patch=patch, origin="prediction", author="m", statement_version=version)
        yield Grade(id=name, task=task, rollout=name, version=version, verdict="fail", reasons=reasons)
        yield CheckResult(id=name, task=task, reasons=reasons)
        yield Label(id=name, task=task, rollout=name, label="wrong", source="oracle", evidence="it differs from gold")


def _slowdown(name: str, on_small: Callable[[], object], on_large: Callable[[], object], repeats: int) -> Target:
    """Compare the median times of two calls. They take turns, so that load on the machine falls on both."""
    turns = [(seconds_for(on_small), seconds_for(on_large)) for _ in range(repeats)]
    small, large = map(statistics.median, zip(*turns, strict=True))
    say(f"{name}: {1000 * small:.1f} ms with {FEW_ROLLOUTS} rollouts, {1000 * large:.1f} ms with {MANY_ROLLOUTS:,}")
    title = f"{name}: time with {MANY_ROLLOUTS:,} rollouts over {FEW_ROLLOUTS}"
    return at_most(title, large / small, MOST_SLOWDOWN, digits=2)


def service_targets(home: Home, known: Sequence[KnownVerdict]) -> Iterator[Target]:
    """Send patches from many clients at once, first to a service with room for them and then to one without.

    Each service has a copy of the home with no stored results. The first gets at least two patches from each client,
    with repeats if there are too few.
    """
    sent = list(islice(cycle(known), max(len(known), 2 * CLIENTS)))
    with _copy_home(home) as copy, _start_service(copy) as url:
        began = time.perf_counter()
        replies = _send_from_clients(url, sent)
        say(f"{CLIENTS} clients: {len(sent)} submissions in {time.perf_counter() - began:.1f} s")
        yield at_most(f"{CLIENTS} clients: verdicts lost", sum(reply.status != HTTPStatus.OK for reply in replies), 0)
        yield from _reply_targets(f"{CLIENTS} clients", copy, sent, replies)

    sent = sent[:CLIENTS]
    with _copy_home(home) as copy, _start_service(copy, "--queue", str(SMALL_QUEUE)) as url:
        replies = _send_from_clients(url, sent)
        graded = sum(reply.status == HTTPStatus.OK for reply in replies)
        refused = sum(reply.status == HTTPStatus.TOO_MANY_REQUESTS for reply in replies)
        yield at_least(f"overload of a queue of {SMALL_QUEUE}: refused with 429", refused, 1)
        yield at_most("overload: neither graded nor refused", len(replies) - graded - refused, 0)
        yield from _reply_targets("overload", copy, sent, replies)


def _reply_targets(
    name: str, home: Home, sent: Sequence[KnownVerdict], replies: Sequence[ServiceReply]
) -> Iterator[Target]:
    """Count the graded submissions that got a wrong verdict, and those that the store lacks."""
    graded = [(known, reply.body) for known, reply in zip(sent, replies, strict=True) if reply.status == HTTPStatus.OK]
    yield at_most(f"{name}: wrong verdicts", sum(known.verdict != body["verdict"] for known, body in graded), 0)
    rollouts = {rollout.id for rollout in home.store.find(Rollout)}
    stored = {(grade.rollout, grade.verdict) for grade in home.store.find(Grade) if grade.rollout in rollouts}
    answered = {(body["rollout"], body["verdict"]) for _, body in graded}
    yield at_most(f"{name}: submissions not stored", len(graded) - len(stored & answered), 0)


def _send_from_clients(url: str, sent: Sequence[KnownVerdict]) -> list[ServiceReply]:
    """Share the patches among clients that all start at once. Return the replies in the patches' order."""
    all_ready = threading.Barrier(CLIENTS)
    replies = [ServiceReply(0, None)] * len(sent)

    def run_client(first: int) -> None:
        with requests.Session() as session:
            session.trust_env = False
            all_ready.wait()
            for index in range(first, len(sent), CLIENTS):
                task, patch, _ = sent[index]
                body = {"task": task, "patch_base64": b64encode(patch).decode(), "checkpoint": "m"}
                try:
                    response = session.post(f"{url}/grade", json=body, timeout=600)
                    replies[index] = ServiceReply(response.status_code, response.json())
                except requests.RequestException as error:
                    say(f"No answer: {error}")

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(run_client, range(CLIENTS)))
    return replies


@contextmanager
def _start_service(home: Home, *options: str) -> Iterator[str]:
    """Run `flywheel grader` on a free port with no token, and yield its URL."""
    variables = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    command = command_line(home.path, _config_file(home), "grader", "--as-is", "--port", "0", *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as process:
        assert process.stdout
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


@contextmanager
def _copy_home(home: Home) -> Iterator[Home]:
    """Yield a temporary copy of a home, with its tasks, builds and settings, but no rollouts or results."""

    def not_copied(folder: str, names: list[str]) -> list[str]:
        return _NOT_COPIED if Path(folder) == home.path else []

    with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
        copy = Home(Path(folder, "home"), home.settings)
        shutil.copytree(home.path, copy.path, symlinks=True, ignore=not_copied)
        with (
            closing(sqlite3.connect(home.path / "store.db")) as original,
            closing(sqlite3.connect(copy.path / "store.db")) as store,
        ):
            original.backup(store)
            store.executescript("".join(f"DELETE FROM {record.table.name};" for record in _FILLED_RECORDS))
        settings = home.settings.model_dump(mode="json", exclude_defaults=True, exclude_none=True, exclude={"sources"})
        _config_file(copy).write_text("\n".join(_toml_lines(settings)))
        yield copy


def _toml_lines(section: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in section.items():
        key = f"{prefix}{json.dumps(name)}"
        if isinstance(value, dict):
            yield from _toml_lines(value, f"{key}.")
        else:
            yield f"{key} = {json.dumps(value)}"


def _config_file(home: Home) -> Path:
    return home.path.with_name("flywheel.toml")


def _run_quietly(home: Home, *arguments: str) -> None:
    subprocess.run(command_line(home.path, _config_file(home), *arguments), check=True, stdout=subprocess.DEVNULL)


def known_verdicts(home: Home) -> Iterator[KnownVerdict]:
    """Yield three patches for each task: gold and the empty one, which admission has graded, and one that is broken."""
    for case in active_cases(home.store, "default"):
        yield KnownVerdict(case.task.id, home.blobs.get(case.verifier.reference), "pass")
        yield KnownVerdict(case.task.id, b"", "fail")
        yield KnownVerdict(case.task.id, b"@@ not a patch", "fail")


def main() -> None:
    options = make_parser(__doc__).parse_args()
    with new_home("") as (path, flywheel):
        flywheel("mine", *(options.source or SOURCES), "--kind", "mutation", "--limit", "8")
        status: HomeStatus = flywheel("status")
        flywheel("stop")
        home = Home(path, Settings.model_validate({"sandbox": {"backend": status["sandbox"]}}))
        report([*store_targets(home), *service_targets(home, list(known_verdicts(home)))], options.json)


if __name__ == "__main__":
    main()
