"""Does a run that is killed at any moment resume to what an undisturbed one gives, and leave nothing behind?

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
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import psutil
from reporting import Target, parser, report, run_command

from swe_flywheel.infra.prefect_server import PrefectServer
from swe_flywheel.infra.processes import is_alive
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.storage.store import Store
from swe_flywheel.trainer.records import Reward
from swe_flywheel.verifiers.records import Grade, Rollout

STAGES = ("mine", "first hardening", "warm start", "rollout", "audit", "harden", "train", "evaluate")
VICTIMS = ("the command", "the command", "the command and all under it", "one process under it", "the Prefect server")
KILLS, RUNS, MARK = 30, 5, "FLYWHEEL_BENCHMARK_HOME"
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
    stage: str
    share: float
    """Of the time that the stage took undisturbed."""
    victim: str


class Run:
    def __init__(self, folder: Path, sources: Sequence[str]) -> None:
        self.home, self.config, self.starts = folder / "home", folder / "flywheel.toml", dict[str, float]()
        self._arguments, self._said = ["run", *sources, "--limit", "8"], ""
        folder.mkdir()
        self.config.write_text(SETTINGS)

    def start(self) -> psutil.Popen:
        command = [sys.executable, "-m", "swe_flywheel", "--home", self.home, "--config", self.config, *self._arguments]
        variables = os.environ | {MARK: str(self.home), "FLYWHEEL_DTYPE": "float32"}
        process = psutil.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        self.starts = {}
        threading.Thread(target=self._listen, args=(process, self.starts), daemon=True).start()
        return process

    def _listen(self, process: psutil.Popen, starts: dict[str, float]) -> None:
        for self._said in process.stderr:
            if (stage := self._said.strip().removeprefix("Iteration 1: ")) in STAGES:
                starts[stage] = time.monotonic()

    def finish(self, process: psutil.Popen) -> None:
        """A command that lost a process may fail. The next must not."""
        if process.wait() and self.start().wait():
            raise SystemExit(f"the run does not resume: {self._said}")

    def await_moment(self, process: psutil.Popen, kill: Kill, seconds: float) -> str | None:
        """The stage that is then running. One that ends early gives its moment to the next."""
        later = STAGES[STAGES.index(kill.stage) :]
        while process.poll() is None:
            begun = [stage for stage in later if stage in self.starts]
            if begun and (begun != [kill.stage] or time.monotonic() > self.starts[kill.stage] + kill.share * seconds):
                return begun[-1]
            time.sleep(0.02)
        return None

    def left_behind(self) -> int:
        """After `stop`. Sandboxes do not inherit our variables, but end with those that do."""
        containers = run_command(self.home, self.config, "stop")["containers_removed"]
        time.sleep(3)
        marked = [one for one in psutil.process_iter() if is_alive(one) and _is_ours(one, self.home)]
        for one in marked:
            say(f"Left behind: {one}")
        return int(containers) + len(marked) + Path("/proc/self/mounts").read_text().count(str(self.home))

    def outcome(self) -> dict[str, Any]:
        store, tasks = Store(self.home / "store.db"), run_command(self.home, self.config, "tasks", "list")
        patches = {one.id: (one.task, one.patch, one.origin) for one in store.find(Rollout)}
        return {
            "tasks": [(one["id"], one["state"]) for one in tasks],
            "verifier versions": [run_command(self.home, self.config, "verifiers", "show", one["id"]) for one in tasks],
            "verdicts": Counter(
                (*patches[one.rollout], one.version, one.verdict) for one in store.find(Grade) if one.verdict != "error"
            ),
            "rewards": sorted((one.step, one.task, one.success) for one in store.find(Reward)),
        }


def _is_ours(process: psutil.Process, home: Path) -> bool:
    """A sandbox under a live command is another home's, since our command has ended."""
    with suppress(psutil.Error):
        if process.environ().get(MARK) == str(home):
            return True
        is_sandbox = "/flywheel/main.py" in process.cmdline()
        return is_sandbox and not any("swe_flywheel" in one.cmdline() for one in process.parents())
    return False


def strike(run: Run, process: psutil.Popen, victim: str, chance: Random) -> bool:
    """Says whether the command itself is among the victims."""
    server = (found := PrefectServer(run.home)._running()) and [found[0], *found[0].children(recursive=True)]
    under = [one for one in process.children(recursive=True) if one not in (server or ())]
    victims = {
        "the command and all under it": [process, *under],
        "one process under it": under and [chance.choice(under)],
        "the Prefect server": server,
    }.get(victim) or [process]
    for one in victims:
        with suppress(psutil.NoSuchProcess):
            one.send_signal(signal.SIGKILL)
    return process in victims


def disturbed(run: Run, kills: Sequence[Kill], seconds: dict[str, float]) -> list[tuple[str, str]]:
    """The stage and the victim of each kill that was made."""
    process, made, chance = run.start(), [], Random(repr(kills))
    for kill in sorted(kills, key=lambda one: (STAGES.index(one.stage), one.share)):
        while not (stage := run.await_moment(process, kill, seconds[kill.stage])) and process.returncode:
            process = run.start()
        if stage:
            made.append((stage, kill.victim))
            if strike(run, process, kill.victim, chance):
                process.wait()
                process = run.start()
    run.finish(process)
    return made


def targets(folder: Path, sources: Sequence[str], kills: int, runs: int) -> Iterator[Target]:
    calm = Run(folder / "undisturbed", sources)
    calm.finish(calm.start())
    marks = [*(calm.starts[stage] for stage in STAGES), time.monotonic()]
    seconds = {stage: marks[number + 1] - marks[number] for number, stage in enumerate(STAGES)}
    left, expected, chance = calm.left_behind(), calm.outcome(), Random(0)
    drawn = [
        Kill(STAGES[number % len(STAGES)], 0.8 * chance.random(), chance.choice(VICTIMS)) for number in range(kills)
    ]
    made, differing = Counter[tuple[str, str]](), Counter[str]()
    for number in range(runs):
        made.update(disturbed(run := Run(folder / str(number), sources), drawn[number::runs], seconds))
        left += run.left_behind()
        differing.update(names := [name for name, found in run.outcome().items() if found != expected[name]])
        say(f"Run {number + 1} of {runs} differs in: {', '.join(names) or 'nothing'}")
    victims = list(dict.fromkeys(VICTIMS))
    console.print(table([[stage, *(made[stage, one] for one in victims)] for stage in STAGES], ("killed in", *victims)))
    hit = len({stage for stage, _ in made})
    yield Target("kills", made.total(), KILLS, made.total() >= KILLS)
    yield Target("stages in which one fell", hit, len(STAGES), hit == len(STAGES))
    yield from (Target(f"runs whose {name} differ", differing[name], 0, not differing[name]) for name in expected)
    yield Target("processes, mounts and containers left", left, 0, not left)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--kills", type=int, default=KILLS)
    options.add_argument("--runs", type=int, default=RUNS, help="over which the kills are spread")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        report(
            list(targets(Path(temporary), given.source or ["pypi:semver==3.0.4"], given.kills, given.runs)), given.json
        )
