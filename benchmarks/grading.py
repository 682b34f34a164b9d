"""Is grading many times faster than a cold run, and does it always give the same verdict?"""

import itertools
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from contenders import cold_pytest, container_seconds, in_docker, passes_a_test, task_files
from reporting import Target, parser, report
from samples import Samples, in_turn
from service import service_targets, store_targets
from throughput import admission_ratios, scaling_targets

from swe_flywheel.environments.execution.bytecode_cache import bytecode_of_calls
from swe_flywheel.environments.execution.selection import Affected
from swe_flywheel.environments.sources.fetch import FetchedSource, fetch, locate
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.sections import GradingSettings, SourceSettings
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.grading.selective_run import select_tests
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine

PACKAGES = [
    "pypi:h11==0.14.0",
    "pypi:toolz==1.0.0",
    "pypi:sqlparse==0.5.3",
    "pypi:marshmallow==3.26.1",
    "pypi:boltons==25.0.0",
]
QUICK_SUITES = ["pypi:funcy==2.0", "pypi:semver==3.0.4"]
"""Only compared, since most of that benchmark's time is the cold runs."""
TASKS, PATCHES, GROUP_SIZE = 4, 2000, 8
GROUPS = ("correct, gold", "correct, rewritten", "wrong", "broken")


class Package(NamedTuple):
    name: str
    home: Home
    fetched: FetchedSource
    cases: list[Case]


class Timing(NamedTuple):
    package: str
    group: str
    ours: float
    suite: float
    files: float
    docker: float | None
    floor: float | None


def prepare(folder: Path, source: str, tasks: int) -> Package:
    """Cold rechecks are off, and their expected cost is added to each time, since a few would swamp a sample."""
    home = Home(folder, load_settings().model_copy(update={"grading": GradingSettings(recheck_share=0)}))
    fetched = fetch(home, locate(SourceSettings(location=source)))
    mine(home, on_threads, [fetched], MiningRequest(kinds=["mutation", "reimplement"], limit=tasks))
    active_cases(home.store, "default")[0].gold_context(home).plan(COLD_USES + 1)
    harden(home, on_threads, audit(home, on_threads, active_cases(home.store, "default")))
    return Package(source, home, fetched, active_cases(home.store, "default"))


def seconds(work: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def verdict(home: Home, case: Case, patch: bytes, fast: bool = True) -> str:
    """With no stored result."""
    return Grader(home, case, fast=fast).grade(patch, quick=True).verdict


def one_of_each(home: Home, case: Case) -> Iterator[tuple[str, bytes]]:
    """Choosing them also warms the workers, as any earlier rollout of the task would."""
    samples = Samples(Grader(home, case))
    drawn = [samples.gold_patch], *(map(samples.patch, one) for one in (samples.rewrites(), samples.near_misses()))
    for group, patches in zip(GROUPS, (*drawn, [samples.patch(samples.broken())]), strict=True):
        wanted = "pass" if group.startswith("correct") else "fail"
        fitting = (patch for patch in itertools.islice(patches, 8) if verdict(home, case, patch) == wanted)
        yield from ((group, patch) for patch in itertools.islice(fitting, 1))


def timings(package: Package) -> Iterator[Timing]:
    home, contained = package.home, in_docker(package.home, package.cases[0])
    for number, case in enumerate(package.cases):
        grader, gold = Grader(home, case), home.blobs.get(case.task.gold_patch)
        recheck = GradingSettings().recheck_share * seconds(verdict, home, case, gold, False)
        for group, patch in list(one_of_each(home, case)):
            tree, ours, correct = (
                grader.context.graded_tree(patch),
                our_seconds(home, case, patch),
                group.startswith("correct"),
            )
            suite, files = (cold_pytest(home, case, tree, one) for one in (None, task_files(case)))
            if correct and not all(passes_a_test(one.output) for one in (suite, files)):
                raise SystemExit(f"a cold run of {package.name} passed no test: {suite.output.decode()}")
            docker = container_seconds(contained, case, tree) if contained and number == 0 else None
            floor = time_in_tests(grader, patch) if correct else None
            yield Timing(package.name, group, ours + recheck, suite.wall_seconds, files.wall_seconds, docker, floor)


def our_seconds(home: Home, case: Case, patch: bytes) -> float:
    """The mean over a group of rollouts, whose first pays for all that is remembered about the task."""
    bytecode_of_calls.cache_clear()
    if plan := case.gold_context(home).plan():
        plan.gold_runs.clear()
    return statistics.fmean(seconds(verdict, home, case, patch) for _ in range(GROUP_SIZE))


def time_in_tests(grader: Grader, patch: bytes) -> float:
    tree = grader.context.graded_tree(patch)
    run = grader.checks.run_required(tree, select_tests(grader.checks.gold_context, tree), quick=True).run
    return sum(outcome.seconds for outcome in run.report.tests.values()) if run.report else 0


def mean(values: Sequence[float]) -> float:
    return statistics.geometric_mean(values) if values else 0


def ratios(timed: Sequence[Timing]) -> list[float]:
    """Each baseline's time over ours, and ours over the floor."""
    over = [mean([other / one.ours for one in timed if (other := one[place])]) for place in (3, 4, 5)]
    return [round(value, 1) for value in (*over, mean([one.ours / one.floor for one in timed if one.floor]))]


def speed_targets(timed: Sequence[Timing]) -> Iterator[Target]:
    rows = defaultdict(list)
    for one in timed:
        rows[one.package, one.group].append(one)
    heads = ("package", "patches", "our ms", "whole suite", "task's files", "Docker", "ours over the floor")
    console.print(
        table([[*key, round(1000 * mean([t.ours for t in ts])), *ratios(ts)] for key, ts in rows.items()], heads)
    )
    for group in ("all", "correct", *GROUPS):
        suite, files, docker, floor = ratios([one for one in timed if group == "all" or one.group.startswith(group)])
        yield Target(f"{group}: times faster than a cold whole suite", suite, 20, suite >= 20)
        yield Target(f"{group}: times faster than a cold run of the task's files", files, 5, files >= 5)
        yield Target(f"{group}: times faster than a new container (0 if there is no engine)", docker, 1, docker > 1)
        if group.startswith("correct"):
            yield Target(f"{group}: our time over the time inside the selected tests (no target)", floor, 1, floor >= 1)


class Compared(NamedTuple):
    family: str
    verdict: str
    """Or `differs`."""
    selected: bool


def compare(home: Home, order: tuple[Case, str, bytes]) -> Compared:
    case, family, patch = order
    fast, cold = verdict(home, case, patch), verdict(home, case, patch, fast=False)
    route = select_tests(case.gold_context(home), Grader(home, case).context.graded_tree(patch))
    if fast != cold:
        say(f"Fast {fast}, cold {cold}, in task {case.task.id}:\n{patch.decode(errors='replace')}")
    return Compared(family, cold if fast == cold else "differs", bool(route and isinstance(route.affected, Affected)))


def drawn(package: Package, count: int) -> list[tuple[Case, str, bytes]]:
    def of(case: Case) -> Iterator[tuple[Case, str, bytes]]:
        samples = Samples(Grader(package.home, case))
        return ((case, family, samples.patch(changes)) for family, changes in in_turn(samples.families()))

    mixed, found = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*map(of, package.cases)))), {}
    while len(found) < count and (order := next(mixed, None)):
        found.setdefault((order[0].task.id, order[2]), order)
    return list(found.values())


def agreement_targets(packages: Sequence[Package], patches: int) -> Iterator[Target]:
    """The quicker a package's suite, the more of the patches it gets."""
    weights, results = [(one.cases[0].verifier.baseline.cpu_seconds - 5) ** -2 for one in packages], []
    for number, package in enumerate(packages):
        orders = drawn(package, max(round((patches - len(results)) * weights[number] / sum(weights[number:])), 1))
        results += with_progress(f"Comparing {package.name}", on_threads(package.home, compare, orders), len(orders))
    counts, kinds = Counter(one[:2] for one in results), ("pass", "fail", "error", "differs")
    rows = [[family, *(counts[family, kind] for kind in kinds)] for family in dict.fromkeys(f for f, _ in counts)]
    console.print(table(rows, ("patches", *kinds)))
    totals, selected = Counter(one.verdict for one in results), sum(one.selected for one in results)
    yield Target("patches graded both fast and cold", len(results), PATCHES, len(results) >= PATCHES)
    yield Target("of those, with tests chosen from the map", selected, 1, selected >= 1)
    yield Target("verdicts that differ", totals["differs"], 0, not totals["differs"])
    yield Target("verdicts that are errors", totals["error"], 0, not totals["error"])


def targets(folder: Path, sources: Sequence[str], tasks: int, patches: int) -> Iterator[Target]:
    names = sources or [*PACKAGES, *QUICK_SUITES]
    everything = [prepare(folder / str(number), name, tasks) for number, name in enumerate(names)]
    packages = everything[: len(sources or PACKAGES)]
    yield from speed_targets([one for package in packages for one in timings(package)])
    admitted, first = zip(*(admission_ratios(package.home, package.fetched) for package in packages), strict=True)
    say(f"Admission, by package: {', '.join(f'{one:.1f}' for one in admitted)}")
    yield Target(
        "mutation tasks per CPU-minute, over one cold run each", round(mean(admitted), 1), 10, mean(admitted) >= 10
    )
    say(f"The first run of a bug alone is {mean(first):.1f} times faster than a cold one.")
    home = packages[0].home
    sent = [(case, patch) for case in packages[0].cases for _, patch in one_of_each(home, case)]
    yield from scaling_targets(home, sent)
    yield from store_targets(home)
    yield from service_targets(home, [(case.task.id, patch, verdict(home, case, patch, False)) for case, patch in sent])
    yield from agreement_targets(everything, patches)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--tasks", type=int, default=TASKS, help="for each source")
    options.add_argument("--patches", type=int, default=PATCHES, help="to grade both fast and cold")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        report(list(targets(Path(temporary), given.source, given.tasks, given.patches)), given.json)
