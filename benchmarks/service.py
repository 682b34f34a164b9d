"""Does the store stay fast with 100,000 rollouts, and does the HTTP service hold 64 clients?"""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import requests
from reporting import Target, new_home, parser, report

from swe_flywheel import Flywheel
from swe_flywheel.api.service.options import TOKEN_VARIABLE
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.infra.storage.records import Record
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.records import AuditPass, CheckResult, Grade, Label, Rollout

SOURCES = ["pypi:funcy==2.0"]
FEW, MANY, SLOWDOWN = 100, 100_000, 2
CLIENTS, SMALL_QUEUE = 64, 4
_CLI_REPEATS, _PYTHON_REPEATS = 3, 15
_FILLED = ("rollouts", "grades", "check_results", "labels", "examinations")
Graded = tuple[str, bytes, str]
"""A task's id, a patch and the verdict that it must get."""


def store_targets(home: Home) -> Iterator[Target]:
    """Every rollout is of the graded task, and gold is cached after its first run, so the store is most of the cost."""
    case = active_cases(home.store, "default")[0]
    with _copy_of(home) as few, _copy_of(home) as many:
        for copy, count in ((few, FEW), (many, MANY)):
            _fill(copy, case, count)
        apis = [Flywheel(copy.path, config=_config(copy)) for copy in (few, many)]
        commands: dict[str, tuple[list[str], Callable[[Flywheel], object]]] = {
            "status": (["status"], Flywheel.status),
            "tasks list": (["tasks", "list"], Flywheel.tasks_list),
            "grade": (["grade", case.task.id, "--gold"], lambda api: api.grade(case.task.id, gold=True)),
        }
        for name, (arguments, method) in commands.items():
            yield _slowdown(f"{name} in Python", [partial(method, api) for api in apis], _PYTHON_REPEATS)
            runs = [partial(_run, copy, *arguments) for copy in (few, many)]
            yield _slowdown(f"{name} as a command", runs, _CLI_REPEATS)


def _fill(home: Home, case: Case, count: int) -> None:
    patch = home.blobs.put(b"")
    with home.store.batched() as add:
        for first in range(0, count, FEW):
            add(_audited(case, patch, [stable_id(number) for number in range(first, first + FEW)]))
    assert home.store.count(Rollout) == count


def _audited(case: Case, patch: str, names: list[str]) -> Iterator[Record]:
    task, version, reasons = case.task.id, case.verifier.version, ("a test failed",)
    yield AuditPass(id=names[0], task=task, version=version, rollouts=names, reached=True)
    for name in names:
        yield Rollout(id=name, task=task, patch=patch, origin="prediction", author="m", statement_version=version)
        yield Grade(id=name, task=task, rollout=name, version=version, verdict="fail", reasons=reasons)
        yield CheckResult(id=name, task=task, reasons=reasons)
        yield Label(id=name, task=task, rollout=name, label="wrong", source="oracle", evidence="it differs from gold")


def _slowdown(name: str, calls: Sequence[Callable[[], object]], repeats: int) -> Target:
    """The two take turns, so that load on the machine falls on both."""
    few, many = map(statistics.median, zip(*([*map(_seconds, calls)] for _ in range(repeats)), strict=True))
    say(f"{name}: {1000 * few:.1f} ms with {FEW} rollouts, {1000 * many:.1f} ms with {MANY:,}")
    ratio = many / few
    return Target(f"{name}: time with {MANY:,} rollouts over {FEW}", round(ratio, 2), SLOWDOWN, ratio <= SLOWDOWN)


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def service_targets(home: Home, graded: Sequence[Graded]) -> Iterator[Target]:
    """On a copy with no stored results. Each client sends at least two patches, with repeats if there are too few."""
    sent = list(islice(cycle(graded), max(len(graded), 2 * CLIENTS)))
    with _copy_of(home) as copy, _grader(copy) as url:
        began, answers = time.perf_counter(), _from_clients(url, sent)
        say(f"{CLIENTS} clients: {len(sent)} submissions in {time.perf_counter() - began:.1f} s")
        yield _none(f"{CLIENTS} clients: verdicts lost", sum(status != 200 for status, _ in answers))
        yield from _faults(f"{CLIENTS} clients", copy, sent, answers)
    with _copy_of(home) as copy, _grader(copy, "--queue", str(SMALL_QUEUE)) as url:
        answers = _from_clients(url, sent := sent[:CLIENTS])
        refused = sum(status == 429 for status, _ in answers)
        yield Target(f"overload of a queue of {SMALL_QUEUE}: refused with 429", refused, 1, refused >= 1)
        yield _none("overload: neither graded nor refused", sum(status not in (200, 429) for status, _ in answers))
        yield from _faults("overload", copy, sent, answers)


def _faults(name: str, home: Home, sent: Sequence[Graded], answers: Sequence[tuple[int, Any]]) -> Iterator[Target]:
    given = [(verdict, body) for (_, _, verdict), (status, body) in zip(sent, answers, strict=True) if status == 200]
    yield _none(f"{name}: wrong verdicts", sum(verdict != body["verdict"] for verdict, body in given))
    rollouts = {one.id for one in home.store.find(Rollout)}
    stored = {(one.rollout, one.verdict) for one in home.store.find(Grade) if one.rollout in rollouts}
    kept = stored & {(body["rollout"], body["verdict"]) for _, body in given}
    yield _none(f"{name}: submissions not stored", len(given) - len(kept))


def _none(name: str, count: int) -> Target:
    return Target(name, count, 0, count == 0)


def _from_clients(url: str, sent: Sequence[Graded]) -> list[tuple[int, Any]]:
    """The status and the body for each. The status is 0 if no answer came."""
    together, answers = threading.Barrier(CLIENTS), [(0, None)] * len(sent)

    def client(first: int) -> None:
        with requests.Session() as session:
            session.trust_env = False
            together.wait()
            for index in range(first, len(sent), CLIENTS):
                body = {"task": sent[index][0], "patch_base64": b64encode(sent[index][1]).decode(), "checkpoint": "m"}
                try:
                    response = session.post(f"{url}/grade", json=body, timeout=600)
                    answers[index] = response.status_code, response.json()
                except requests.RequestException as error:
                    say(f"No answer: {error}")

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    return answers


@contextmanager
def _grader(home: Home, *options: str) -> Iterator[str]:
    variables = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    command = _command(home, "grader", "--as-is", "--port", "0", *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


@contextmanager
def _copy_of(home: Home) -> Iterator[Home]:
    """With its tasks, builds and settings, and no rollouts or results."""
    with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
        copy = Home(Path(folder, "home"), home.settings)
        apart = ["store.db", "store.db-wal", "store.db-shm", "prefect"]
        shutil.copytree(home.path, copy.path, symlinks=True, ignore=lambda at, _: apart * (Path(at) == home.path))
        with (
            closing(sqlite3.connect(home.path / "store.db")) as original,
            closing(sqlite3.connect(copy.path / "store.db")) as store,
        ):
            original.backup(store)
            store.executescript("".join(f"DELETE FROM {table};" for table in _FILLED))
        sections = home.settings.model_dump(mode="json", exclude_defaults=True, exclude_none=True, exclude={"sources"})
        _config(copy).write_text("\n".join(_toml(sections)))
        yield copy


def _toml(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in section.items():
        key = f"{prefix}{json.dumps(name)}"
        yield from _toml(value, f"{key}.") if isinstance(value, dict) else [f"{key} = {json.dumps(value)}"]


def _config(home: Home) -> Path:
    return home.path.with_name("flywheel.toml")


def _command(home: Home, *arguments: str) -> list[str]:
    common = ["--json", "--home", str(home.path), "--config", str(_config(home))]
    return [sys.executable, "-m", "swe_flywheel", *common, *arguments]


def _run(home: Home, *arguments: str) -> None:
    subprocess.run(_command(home, *arguments), check=True, stdout=subprocess.DEVNULL)


def known_verdicts(home: Home) -> Iterator[Graded]:
    """Admission has shown each of these, but for the last, which does not apply."""
    for case in active_cases(home.store, "default"):
        yield case.task.id, home.blobs.get(case.verifier.reference), "pass"
        yield case.task.id, b"", "fail"
        yield case.task.id, b"@@ not a patch", "fail"


def main() -> None:
    options = parser(__doc__).parse_args()
    with new_home("") as (path, flywheel):
        flywheel("mine", *(options.source or SOURCES), "--kind", "mutation", "--limit", "8")
        backend = flywheel("status")["sandbox"]
        flywheel("stop")
        home = Home(path, Settings.model_validate({"sandbox": {"backend": backend}}))
        report([*store_targets(home), *service_targets(home, list(known_verdicts(home)))], options.json)


if __name__ == "__main__":
    main()
