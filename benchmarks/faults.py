"""Check that a run that is killed at any moment resumes to an undisturbed run's outcome, and leaves nothing behind.

Each disturbed run is killed several times, in the order of its stages, and started again with the same command.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple, get_args

import psutil
from support.reporting import Target, at_least, at_most, make_parser, report, run_command

from swe_flywheel.api.results import StopResult, TaskSummary, VerifierDetails
from swe_flywheel.environments.builds.guest_files import MAIN
from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.processes import is_alive
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.records import Reward
from swe_flywheel.verifiers.records import Grade, Rollout

Victim = Literal["the command", "the command and all under it", "one process under it", "the Prefect server"]
VICTIMS: tuple[Victim, ...] = get_args(Victim)
VICTIM_DRAWS: tuple[Victim, ...] = ("the command", *VICTIMS)
"""The command is drawn twice as often as each other victim."""

SOURCES = ["pypi:semver==3.0.4"]
STAGES = ("mine", "first hardening", "warm start", "rollout", "audit", "harden", "train", "evaluate")
STAGE_PREFIX = "Iteration 1: "
"""The command prints this and a stage's name when the stage begins."""
KILLS = 30
RUNS = 5
HOME_VARIABLE = "FLYWHEEL_BENCHMARK_HOME"
"""Set for each command, so that the processes that it leaves behind can be found."""
SETTINGS = """
mining = {kinds = ["mutation"], overlay_share = 0}
audit = {near_misses = 1, inputs = 40}
model = {name = "HuggingFaceTB/SmolLM2-135M-Instruct", agent = "single", context_tokens = 640}
cost.usd_per_hour = 0  # Or time, which differs between any two runs, would be part of the reward.
rollout = {tasks = 3, samples = 2}
training = {steps = 2, groups = 2, samples = 4, warm_start_examples = 8, calibration_tasks = 0}
evaluation = {efforts = ["medium"], samples = 2}
"""


class Kill(NamedTuple):
    """When to send a SIGKILL, and to what. The `repr` of a run's kills seeds its choice of processes."""

    stage: str
    share: float
    """How far into the stage, as a share of the time that it took undisturbed."""
    victim: Victim


class KillableRun:
    """One iteration of `flywheel run` in a home of its own, which can be started again and again."""

    def __init__(self, folder: Path, sources: Sequence[str]) -> None:
        self.home = folder / "home"
        self.stage_starts: dict[str, float] = {}
        """When each stage began, under the latest start of the command."""
        self._config = folder / "flywheel.toml"
        self._sources = sources
        self._last_line = ""
        folder.mkdir()
        self._config.write_text(SETTINGS)

    def start(self) -> psutil.Popen:
        """Start the command, and follow its stages in the background."""
        command = [sys.executable, "-m", "swe_flywheel", "--home", str(self.home), "--config", str(self._config)]
        command += ["run", *self._sources, "--limit", "8"]
        variables = os.environ | {HOME_VARIABLE: str(self.home), "FLYWHEEL_DTYPE": "float32"}
        process = psutil.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        self.stage_starts = {}
        threading.Thread(target=self._follow_stages, args=(process, self.stage_starts), daemon=True).start()
        return process

    def _follow_stages(self, process: psutil.Popen, stage_starts: dict[str, float]) -> None:
        for line in process.stderr:
            self._last_line = line
            stage = line.strip().removeprefix(STAGE_PREFIX)
            if stage in STAGES:
                stage_starts[stage] = time.monotonic()

    def finish(self, process: psutil.Popen) -> None:
        """Wait for the run to end. A command that lost a process may fail, but its next start must not."""
        if process.wait() and self.start().wait():
            raise SystemExit(f"the run does not resume: {self._last_line}")

    def wait_until_due(self, process: psutil.Popen, kill: Kill, stage_seconds: float) -> str | None:
        """Wait for a kill's moment, and return the stage that is then running, or None if the command ends first.

        If the kill's stage ends early, the kill is due as soon as a later one begins.
        """
        while process.poll() is None:
            begun = [stage for stage in STAGES[STAGES.index(kill.stage) :] if stage in self.stage_starts]
            if begun == [kill.stage]:
                if time.monotonic() > self.stage_starts[kill.stage] + kill.share * stage_seconds:
                    return kill.stage
            elif begun:
                return begun[-1]
            time.sleep(0.02)
        return None

    def count_leftovers(self) -> int:
        """Run `flywheel stop`. Count the containers that it had to remove, and the processes and mounts that remain."""
        stopped: StopResult = self._flywheel("stop")
        time.sleep(3)
        processes = [process for process in psutil.process_iter() if is_alive(process) and self._owns(process)]
        for process in processes:
            say(f"Left behind: {process}")
        mounts = Path("/proc/self/mounts").read_text().count(str(self.home))
        return stopped["containers_removed"] + len(processes) + mounts

    def _owns(self, process: psutil.Process) -> bool:
        """Say whether a process belongs to this run, whose command has ended.

        A sandbox does not inherit our variables, so any sandbox counts that is not under another home's live command.
        """
        with suppress(psutil.Error):
            if process.environ().get(HOME_VARIABLE) == str(self.home):
                return True
            is_sandbox = MAIN in process.cmdline()
            return is_sandbox and not any("swe_flywheel" in parent.cmdline() for parent in process.parents())
        return False

    def outcome(self) -> dict[str, object]:
        """Return, by name, each part of the run's outcome that a kill must not change."""
        store = Store(self.home / "store.db")
        tasks: list[TaskSummary] = self._flywheel("tasks", "list")
        verifiers: list[VerifierDetails] = [self._flywheel("verifiers", "show", task["id"]) for task in tasks]
        rollouts = {rollout.id: (rollout.task, rollout.patch, rollout.origin) for rollout in store.find(Rollout)}
        grades = [grade for grade in store.find(Grade) if grade.verdict != "error"]
        return {
            "tasks": [(task["id"], task["state"]) for task in tasks],
            "verifier versions": verifiers,
            "verdicts": Counter((*rollouts[grade.rollout], grade.version, grade.verdict) for grade in grades),
            "rewards": sorted((reward.step, reward.task, reward.success) for reward in store.find(Reward)),
        }

    def _flywheel(self, *arguments: str) -> Any:
        return run_command(self.home, self._config, *arguments)


def find_victims(home: Path, command: psutil.Popen, victim: Victim, chance: Random) -> list[psutil.Process]:
    """Return the processes that a kill hits. If there are none of its kind, it hits the command."""
    server = PrefectServer(home)._running()
    server_processes = [server.process, *server.process.children(recursive=True)] if server else []
    children = [child for child in command.children(recursive=True) if child not in server_processes]
    # Drawn for every kill, so that a kill's draw does not depend on the victims of those before it.
    random_child = [chance.choice(children)] if children else []
    by_victim: dict[Victim, list[psutil.Process]] = {
        "the command": [command],
        "the command and all under it": [command, *children],
        "one process under it": random_child,
        "the Prefect server": server_processes,
    }
    return by_victim[victim] or [command]


def run_with_kills(
    run: KillableRun, kills: Sequence[Kill], stage_seconds: Mapping[str, float]
) -> list[tuple[str, Victim]]:
    """Run to the end, and start again after each kill. Return the stage and the victim of each kill that was made."""
    chance = Random(repr(kills))
    made = []
    command = run.start()
    for kill in sorted(kills, key=lambda kill: (STAGES.index(kill.stage), kill.share)):
        stage = run.wait_until_due(command, kill, stage_seconds[kill.stage])
        while stage is None and command.returncode:  # It failed, since an earlier kill took one of its processes.
            command = run.start()
            stage = run.wait_until_due(command, kill, stage_seconds[kill.stage])
        if stage is None:
            continue
        made.append((stage, kill.victim))
        victims = find_victims(run.home, command, kill.victim, chance)
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        if command in victims:
            command.wait()
            command = run.start()
    run.finish(command)
    return made


def time_stages(run: KillableRun) -> dict[str, float]:
    """Run undisturbed, and return the seconds that each stage took."""
    run.finish(run.start())
    starts = [run.stage_starts[stage] for stage in STAGES]
    ends = [*starts[1:], time.monotonic()]
    return {stage: end - start for stage, start, end in zip(STAGES, starts, ends, strict=True)}


def draw_kills(count: int) -> list[Kill]:
    """Draw kills that fall in each stage in turn."""
    chance = Random(0)
    stages = [STAGES[number % len(STAGES)] for number in range(count)]
    return [Kill(stage, 0.8 * chance.random(), chance.choice(VICTIM_DRAWS)) for stage in stages]


def targets(folder: Path, sources: Sequence[str], kill_count: int, runs: int) -> Iterator[Target]:
    """Compare an undisturbed run with `runs` others, which share the kills."""
    undisturbed = KillableRun(folder / "undisturbed", sources)
    stage_seconds = time_stages(undisturbed)
    leftovers = undisturbed.count_leftovers()
    expected = undisturbed.outcome()

    kills = draw_kills(kill_count)
    made = Counter[tuple[str, Victim]]()
    differing_runs = Counter[str]()
    for number in range(runs):
        run = KillableRun(folder / str(number), sources)
        made.update(run_with_kills(run, kills[number::runs], stage_seconds))
        leftovers += run.count_leftovers()
        differences = [name for name, part in run.outcome().items() if part != expected[name]]
        differing_runs.update(differences)
        say(f"Run {number + 1} of {runs} differs in: {', '.join(differences) or 'nothing'}")

    rows = [[stage, *(made[stage, victim] for victim in VICTIMS)] for stage in STAGES]
    console.print(table(rows, ("killed in", *VICTIMS)))
    yield at_least("kills", made.total(), KILLS)
    yield at_least("stages in which one fell", len({stage for stage, _ in made}), len(STAGES))
    for name in expected:
        yield at_most(f"runs whose {name} differ", differing_runs[name], 0)
    yield at_most("processes, mounts and containers left", leftovers, 0)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--kills", type=int, default=KILLS)
    parser.add_argument("--runs", type=int, default=RUNS, help="over which the kills are spread")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(list(targets(Path(folder), options.source or SOURCES, options.kills, options.runs)), options.json)


if __name__ == "__main__":
    main()
