"""Compare the grading of commit tasks with a cold run of the project's whole suite: its speed, and its verdicts.

Each home holds the commit tasks of one project. Its figures are kept in it, so a second run goes on where one ended.
"""

import itertools
import json
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from support.reporting import Target, at_least, at_most, figure, make_parser, report, seconds_for
from support.samples import Samples

from swe_flywheel.environments.execution.run_tests import Shortcut, run_suite
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.runners.results import SuiteRun
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.progress import console, say, table
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.settings.sections import GradingSettings
from swe_flywheel.infra.text import join_first_few
from swe_flywheel.verifiers.audit.rest_of_suite import find_broken_tests
from swe_flywheel.verifiers.baselines.plan_cache import COLD_USES
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.grading.grader import Grader

TASKS = 3
PATCHES = 10
REWRITES_PER_TASK = 3
ROLLOUTS_PER_PATCH = 3
_SUITE_SECONDS = 1800
_SUITE_TRIES = 2
"""A suite may have a flaky test, so it must fail this often on a patch that we pass."""

Agreement = Literal["both pass", "both fail", "found by the audit", "missed", "only we fail it"]


class Project(NamedTuple):
    """What was measured in one home."""

    name: str
    suite_seconds: float
    grade_seconds: list[float]
    """For each right patch that is not gold."""
    agreements: list[Agreement]

    def speedup(self) -> float:
        """Return the suite's time over a grade's, as a geometric mean."""
        return self.suite_seconds / statistics.geometric_mean(self.grade_seconds)


def run_whole_suite(grader: Grader, tree: Tree, deciding: Sequence[str] = ()) -> SuiteRun:
    """Run all of a project's tests cold, or until one of `deciding` fails."""
    home, context = grader.home, grader.context
    limits = home.limits(_SUITE_SECONDS, 2 * _SUITE_SECONDS)
    tree = context.with_own_tests(tree)
    return run_suite(home, context.environment, tree, limits, shortcut=Shortcut(deciding=deciding))


def time_rewrites(home: Home, case: Case) -> Iterator[float]:
    """Yield the mean time to grade each of a few rewrites of gold, once the task has its plan."""
    case.gold_context(home).plan(COLD_USES + 1)
    first = Grader(home, case)
    samples = Samples(first)
    right = (patch for patch in map(samples.patch, samples.rewrites()) if first.grade(patch).verdict == "pass")
    for patch in itertools.islice(right, REWRITES_PER_TASK):
        # Of the stored results, only the tests that a wider scope requires are kept: many patches share those.
        widenings = [result for result in first.new_results() if result.guards]
        graders = (Grader(home, case, widenings) for _ in range(ROLLOUTS_PER_PATCH))
        yield statistics.fmean(seconds_for(grader.grade, patch, True) for grader in graders)


def compare(grader: Grader, patch: bytes, passed_by_gold: set[str]) -> Agreement:
    """Grade a patch, and compare the verdict with the whole suite's. Print the patch if they differ."""
    verdict = grader.grade(patch, quick=True)
    for _ in range(_SUITE_TRIES):
        run = run_whole_suite(grader, grader.context.graded_tree(patch), sorted(passed_by_gold))
        broken = passed_by_gold - run.passed()
        if verdict.verdict == "fail" or not broken:
            break
    if (verdict.verdict == "fail") == bool(broken):
        return "both fail" if broken else "both pass"
    if broken and find_broken_tests(grader, patch, grader.home.settings.audit.suite_seconds):
        return "found by the audit"
    ran = broken.intersection(run.report.tests) if run.report else broken
    say(f"{verdict.verdict} {verdict.reasons}, and breaks {join_first_few(sorted(ran))}:\n{patch.decode()}")
    return "missed" if broken else "only we fail it"


def draw_patches(grader: Grader) -> Iterator[bytes]:
    """Draw right and wrong patches, without those that fail for an overlay, of which the suite knows nothing."""
    samples, context = Samples(grader), grader.context
    for _, changes in samples.mixed():
        patch = samples.patch(changes)
        if not context.static_violations(context.screen(patch).patched):
            yield patch


def measure(home: Home, tasks: int, patches: int) -> Project:
    """Time the first `tasks` tasks of a home whose fixes can be rewritten, and compare verdicts on its first task."""
    cases = active_cases(home.store, "default")
    timed = (case for case in cases if any(Samples(Grader(home, case)).rewrites()))
    grade_seconds = [seconds for case in itertools.islice(timed, tasks) for seconds in time_rewrites(home, case)]
    grader = Grader(home, cases[0])
    gold_run = run_whole_suite(grader, grader.gold)
    passed = gold_run.passed().difference(grader.case.verifier.dropped)
    agreements = [compare(grader, patch, passed) for patch in itertools.islice(draw_patches(grader), patches)]
    return Project(home.path.name, gold_run.wall_seconds, grade_seconds, agreements)


def measure_once(folder: Path, tasks: int, patches: int) -> Project:
    """Measure a home with no cold rechecks, unless it holds the figures already."""
    home = Home(folder, load_settings().model_copy(update={"grading": GradingSettings(recheck_share=0)}))
    journal = home.path / "cache" / "commits-benchmark.json"
    if not journal.exists():
        journal.write_text(json.dumps(measure(home, tasks, patches)))
    return Project(*json.loads(journal.read_text()))


def targets(projects: Sequence[Project]) -> Iterator[Target]:
    """Yield the mean speedup, and how the verdicts compare."""
    speedup = statistics.geometric_mean(project.speedup() for project in projects if project.grade_seconds)
    yield at_least("right patches that are not gold: times faster than a cold whole suite", speedup, 20, digits=1)
    counts = Counter[str](agreement for project in projects for agreement in project.agreements)
    yield at_least("patches compared", counts.total(), 100)
    for agreement in ("both pass", "both fail", "found by the audit"):
        yield figure(agreement, counts[agreement], 0)
    for agreement in ("missed", "only we fail it"):
        yield at_most(agreement, counts[agreement], 0)


def main() -> None:
    parser = make_parser(__doc__, reads_sources=False)
    parser.add_argument("--home", dest="homes", type=Path, action="extend", nargs="+", required=True, help="repeatable")
    parser.add_argument("--tasks", type=int, default=TASKS, help="to time in each home")
    parser.add_argument("--patches", type=int, default=PATCHES, help="to compare in each home")
    options = parser.parse_args()
    projects = [measure_once(folder, options.tasks, options.patches) for folder in options.homes]
    rows = [
        [project.name, round(project.suite_seconds, 1), round(project.suite_seconds / project.speedup(), 2)]
        for project in projects
        if project.grade_seconds  # A fix that changes only data has no rewrites.
    ]
    console.print(table(rows, ("project", "seconds for the suite", "for a grade")))
    report(list(targets(projects)), options.json)


if __name__ == "__main__":
    main()
