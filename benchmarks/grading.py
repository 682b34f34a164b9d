"""Measure how much faster grading is than a cold run of the tests, and whether it always gives the same verdict."""

import itertools
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from service import KnownVerdict, service_targets, store_targets
from support.contenders import cold_pytest, open_in_docker, passes_a_test, target_files
from support.reporting import Target, at_least, at_most, make_parser, report, seconds_for
from support.samples import Samples
from support.throughput import measure_admission, scaling_targets

from swe_flywheel.environments.execution.bytecode_cache import bytecode_of_calls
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
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine
from swe_flywheel.verifiers.records import VerdictName

PACKAGES = [
    "pypi:h11==0.14.0",
    "pypi:toolz==1.0.0",
    "pypi:sqlparse==0.5.3",
    "pypi:marshmallow==3.26.1",
    "pypi:boltons==25.0.0",
]
QUICK_SUITES = ["pypi:funcy==2.0", "pypi:semver==3.0.4"]
"""More packages for comparing verdicts, where most of the time goes to the cold runs. They are not timed."""
TASKS = 4
PATCHES = 2000
ROLLOUTS_PER_TASK = 8
MOST_TRIES_PER_GROUP = 8


class PatchGroup(NamedTuple):
    """A kind of patch that is timed, and the verdict that such a patch gets."""

    name: str
    verdict: VerdictName


GOLD = PatchGroup("correct, gold", "pass")
REWRITTEN = PatchGroup("correct, rewritten", "pass")
WRONG = PatchGroup("wrong", "fail")
BROKEN = PatchGroup("broken", "fail")


class Package(NamedTuple):
    """A source, with the home that holds its hardened tasks."""

    name: str
    home: Home
    fetched: FetchedSource
    cases: list[Case]


class Timing(NamedTuple):
    """The seconds that one patch takes to grade, our way and each baseline's."""

    package: str
    group: PatchGroup
    ours: float
    whole_suite: float
    target_files: float
    docker: float | None
    """The whole suite, with the container's start and removal. Measured only for a package's first task."""
    floor: float | None
    """The time inside the tests that we select. Measured only for correct patches."""


class Speedups(NamedTuple):
    """Each baseline's time over ours, and ours over the floor, as geometric means. 0 means not measured."""

    whole_suite: float
    target_files: float
    docker: float
    over_floor: float


class DrawnPatch(NamedTuple):
    """A patch to grade both fast and cold."""

    case: Case
    family: str
    patch: bytes


class Agreement(NamedTuple):
    """The outcome of grading a patch both fast and cold."""

    family: str
    verdict: VerdictName | Literal["differs"]
    selected: bool
    """Whether the fast grade chose its tests from the coverage map."""


def prepare_package(folder: Path, source: str, tasks: int) -> Package:
    """Mine and harden tasks in a new home, with the plan for fast runs already made.

    Cold rechecks are off, since a few would swamp a sample. `time_package` adds their expected cost to each time.
    """
    home = Home(folder, load_settings().model_copy(update={"grading": GradingSettings(recheck_share=0)}))
    fetched = fetch(home, locate(SourceSettings(location=source)))
    mine(home, on_threads, [fetched], MiningRequest(kinds=["mutation", "reimplement"], limit=tasks))
    active_cases(home.store, "default")[0].gold_context(home).plan(COLD_USES + 1)
    harden(home, on_threads, audit(home, on_threads, active_cases(home.store, "default")))
    return Package(source, home, fetched, active_cases(home.store, "default"))


def grade_afresh(home: Home, case: Case, patch: bytes, fast: bool = True) -> VerdictName:
    """Grade a patch without any stored result."""
    return Grader(home, case, fast=fast).grade(patch, quick=True).verdict


def choose_patches(home: Home, case: Case) -> list[tuple[PatchGroup, bytes]]:
    """Find, for each group, a patch that gets the group's verdict.

    Grading the candidates also warms the workers, as any earlier rollout of the task would.
    """
    samples = Samples(Grader(home, case))
    candidates = {
        GOLD: iter([samples.gold_patch]),
        REWRITTEN: map(samples.patch, samples.rewrites()),
        WRONG: map(samples.patch, samples.near_misses()),
        BROKEN: iter([samples.patch(samples.broken())]),
    }
    chosen = []
    for group, patches in candidates.items():
        for patch in itertools.islice(patches, MOST_TRIES_PER_GROUP):
            if grade_afresh(home, case, patch) == group.verdict:
                chosen.append((group, patch))
                break
    return chosen


def time_package(package: Package) -> Iterator[Timing]:
    """Time one patch of each group for each of the package's tasks."""
    home = package.home
    docker_home = open_in_docker(home, package.cases[0])
    for number, case in enumerate(package.cases):
        grader = Grader(home, case)
        cold_seconds = seconds_for(grade_afresh, home, case, home.blobs.get(case.task.gold_patch), False)
        recheck_seconds = GradingSettings().recheck_share * cold_seconds
        for group, patch in choose_patches(home, case):
            is_correct = group.verdict == "pass"
            tree = grader.context.graded_tree(patch)
            ours = mean_grading_seconds(home, case, patch) + recheck_seconds
            suite_run = cold_pytest(home, case, tree)
            files_run = cold_pytest(home, case, tree, target_files(case))
            if is_correct and not (passes_a_test(suite_run.output) and passes_a_test(files_run.output)):
                raise SystemExit(f"a cold run of {package.name} passed no test: {suite_run.output.decode()}")
            docker = seconds_for(cold_pytest, docker_home, case, tree) if docker_home and number == 0 else None
            floor = seconds_in_tests(grader, patch) if is_correct else None
            yield Timing(package.name, group, ours, suite_run.wall_seconds, files_run.wall_seconds, docker, floor)


def mean_grading_seconds(home: Home, case: Case, patch: bytes) -> float:
    """Return our mean time over a group of rollouts, whose first pays to fill the caches of the task."""
    bytecode_of_calls.cache_clear()
    if plan := case.gold_context(home).plan():
        plan.gold_runs.clear()
    return statistics.fmean(seconds_for(grade_afresh, home, case, patch) for _ in range(ROLLOUTS_PER_TASK))


def seconds_in_tests(grader: Grader, patch: bytes) -> float:
    """Return the time inside the tests that we select for a patch."""
    tree = grader.context.graded_tree(patch)
    run = grader.checks.run_required(tree, grader.checks.selection_for(tree), quick=True).run
    return sum(outcome.seconds for outcome in run.report.tests.values()) if run.report else 0


def geometric_mean(values: Sequence[float]) -> float:
    """Return the geometric mean, or 0 if there are no values."""
    return statistics.geometric_mean(values) if values else 0


def mean_speedups(timings: Sequence[Timing]) -> Speedups:
    """Average the ratios of these timings, to one decimal."""
    ratios = (
        [timing.whole_suite / timing.ours for timing in timings if timing.whole_suite],
        [timing.target_files / timing.ours for timing in timings if timing.target_files],
        [timing.docker / timing.ours for timing in timings if timing.docker],
        [timing.ours / timing.floor for timing in timings if timing.floor],
    )
    return Speedups(*(round(geometric_mean(values), 1) for values in ratios))


def print_timings(timings: Sequence[Timing]) -> None:
    """Print our time and the speedups for each package and group."""
    by_row = defaultdict(list)
    for timing in timings:
        by_row[timing.package, timing.group.name].append(timing)
    rows = []
    for (package, group), row_timings in by_row.items():
        milliseconds = round(1000 * geometric_mean([timing.ours for timing in row_timings]))
        rows.append([package, group, milliseconds, *mean_speedups(row_timings)])
    headers = ("package", "patches", "our ms", "whole suite", "task's files", "Docker", "ours over the floor")
    console.print(table(rows, headers))


def speed_targets(timings: Sequence[Timing]) -> Iterator[Target]:
    """Yield the speedups over all patches, over the correct ones, and for each group."""
    every_group = [GOLD, REWRITTEN, WRONG, BROKEN]
    subsets = {"all": every_group, "correct": [GOLD, REWRITTEN], **{group.name: [group] for group in every_group}}
    for name, groups in subsets.items():
        suite, files, docker, floor = mean_speedups([timing for timing in timings if timing.group in groups])
        yield at_least(f"{name}: times faster than a cold whole suite", suite, 20, digits=1)
        yield at_least(f"{name}: times faster than a cold run of the task's files", files, 5, digits=1)
        yield Target(f"{name}: times faster than a new container (0 if there is no engine)", docker, 1, docker > 1)
        if all(group.verdict == "pass" for group in groups):
            yield at_least(f"{name}: our time over the time inside the selected tests (no target)", floor, 1, digits=1)


def admission_targets(packages: Sequence[Package]) -> Iterator[Target]:
    """Yield how much cheaper mining is than one cold run of the suite for each candidate."""
    speedups = [measure_admission(package.home, package.fetched) for package in packages]
    say(f"Admission, by package: {', '.join(f'{speedup.overall:.1f}' for speedup in speedups)}")
    overall = geometric_mean([speedup.overall for speedup in speedups])
    yield at_least("mutation tasks per CPU-minute, over one cold run each", overall, 10, digits=1)
    first_run = geometric_mean([speedup.first_run for speedup in speedups])
    say(f"The first run of a bug alone is {first_run:.1f} times faster than a cold one.")


def load_targets(package: Package) -> Iterator[Target]:
    """Yield how grading holds up under many patches, a large store and many clients."""
    home = package.home
    patches = [(case, patch) for case in package.cases for _, patch in choose_patches(home, case)]
    yield from scaling_targets(home, patches)
    yield from store_targets(home)
    known = [KnownVerdict(case.task.id, patch, grade_afresh(home, case, patch, fast=False)) for case, patch in patches]
    yield from service_targets(home, known)


def draw_patches(package: Package, count: int) -> list[DrawnPatch]:
    """Draw up to `count` distinct patches. The package's tasks take turns."""

    def patches_for(case: Case) -> Iterator[DrawnPatch]:
        samples = Samples(Grader(package.home, case))
        return (DrawnPatch(case, family, samples.patch(changes)) for family, changes in samples.mixed())

    distinct: dict[tuple[str, bytes], DrawnPatch] = {}
    for turn in itertools.zip_longest(*map(patches_for, package.cases)):
        for drawn in filter(None, turn):
            distinct.setdefault((drawn.case.task.id, drawn.patch), drawn)
            if len(distinct) == count:
                return list(distinct.values())
    return list(distinct.values())


def compare_verdicts(home: Home, drawn: DrawnPatch) -> Agreement:
    """Grade a patch fast and cold, and print it if the verdicts differ."""
    case, family, patch = drawn
    fast = grade_afresh(home, case, patch)
    cold = grade_afresh(home, case, patch, fast=False)
    grader = Grader(home, case)
    selection = grader.checks.selection_for(grader.context.graded_tree(patch))
    selected = selection is not None and selection.is_narrowed()
    if fast != cold:
        say(f"Fast {fast}, cold {cold}, in task {case.task.id}:\n{patch.decode(errors='replace')}")
        return Agreement(family, "differs", selected)
    return Agreement(family, cold, selected)


def agreement_targets(packages: Sequence[Package], patches: int) -> Iterator[Target]:
    """Compare fast and cold verdicts on this many patches. The quicker a package's suite, the more of them it gets."""
    weights = [(package.cases[0].verifier.baseline.cpu_seconds - 5) ** -2 for package in packages]
    agreements: list[Agreement] = []
    for number, package in enumerate(packages):
        remaining = patches - len(agreements)
        drawn = draw_patches(package, max(round(remaining * weights[number] / sum(weights[number:])), 1))
        compared = on_threads(package.home, compare_verdicts, drawn)
        agreements += with_progress(f"Comparing {package.name}", compared, len(drawn))

    by_family: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for agreement in agreements:
        by_family[agreement.family][agreement.verdict] += 1
    verdicts = ("pass", "fail", "error", "differs")
    rows = [[family, *(counts[verdict] for verdict in verdicts)] for family, counts in by_family.items()]
    console.print(table(rows, ("patches", *verdicts)))

    totals = Counter(agreement.verdict for agreement in agreements)
    yield at_least("patches graded both fast and cold", len(agreements), PATCHES)
    yield at_least("of those, with tests chosen from the map", sum(agreement.selected for agreement in agreements), 1)
    yield at_most("verdicts that differ", totals["differs"], 0)
    yield at_most("verdicts that are errors", totals["error"], 0)


def targets(folder: Path, sources: Sequence[str], tasks: int, patches: int, timed: bool) -> Iterator[Target]:
    """Run the benchmark, with a home for each source under `folder`."""
    names = sources or [*PACKAGES, *QUICK_SUITES]
    packages = [prepare_package(folder / str(number), name, tasks) for number, name in enumerate(names)]
    if timed:
        timed_packages = packages[: len(sources or PACKAGES)]
        timings = [timing for package in timed_packages for timing in time_package(package)]
        print_timings(timings)
        yield from speed_targets(timings)
        yield from admission_targets(timed_packages)
        yield from load_targets(packages[0])
    yield from agreement_targets(packages, patches)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tasks", type=int, default=TASKS, help="for each source")
    parser.add_argument("--patches", type=int, default=PATCHES, help="to grade both fast and cold")
    parser.add_argument("--untimed", action="store_true", help="only compare the verdicts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = targets(Path(folder), options.source, options.tasks, options.patches, not options.untimed)
        report(list(found), options.json)


if __name__ == "__main__":
    main()
