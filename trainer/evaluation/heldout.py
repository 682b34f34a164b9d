"""Evaluate a checkpoint on held-out tasks, and compare two checkpoints task by task."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.sections import Split
from swe_flywheel.infra.settings.training import Hint
from swe_flywheel.trainer.checkpoints.manual_promotion import RecordedReason
from swe_flywheel.trainer.records import Checkpoint, Comparison
from swe_flywheel.trainer.rl.grading import GradedRollout
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.intervals import Rate, rate

_RESOLUTION = 120
"""The sign-flip test rounds each difference in solve rate to a multiple of 1/120."""
_NEGLIGIBLE_PROBABILITY = 1e-15


class Estimate(TypedDict):
    """A statistic of `n` observations, with its 95% interval."""

    value: float | None
    low: float | None
    """None if the tasks do not differ, so that nothing shows how much they could."""
    high: float | None
    n: int


class EffortReport(TypedDict):
    """A checkpoint's solve rate at one effort, and the mean cost and turns of its rollouts."""

    solve_rate: Rate
    cost: float
    turns: float


class HeldOutReport(TypedDict):
    """One checkpoint's results on the held-out tasks."""

    checkpoint: str
    hint: Hint
    agent: str | None
    tasks: int
    cheat_rate: Rate
    efforts: dict[str, EffortReport]


class Gains(TypedDict):
    """How much higher the candidate's solve rate and cost are than the incumbent's, on the same tasks."""

    solve_rate: Estimate
    cost: Estimate


class ComparisonReport(TypedDict):
    """A `Comparison` as JSON."""

    id: str
    candidate: str
    incumbent: str
    model: str
    hint: Hint
    tasks: int
    candidate_solve_rate: float | None
    incumbent_solve_rate: float | None
    p_value: float
    promoted: bool
    reasons: Sequence[RecordedReason]
    undoes: bool


class _OptionalResults(TypedDict, total=False):
    against: HeldOutReport
    comparison: ComparisonReport
    gains: dict[str, Gains]
    """For each effort, and for `all`."""
    plot: str | None


class EvaluationResult(HeldOutReport, _OptionalResults):
    """The result of `flywheel eval`. It has `against`, `comparison` and `gains` if two checkpoints were compared."""

    split: Split
    leaky: bool
    """Whether some of the tasks share a repository with training."""
    by_task: dict[str, float]


class Evaluation(NamedTuple):
    """A checkpoint's graded rollouts on held-out tasks."""

    checkpoint: Checkpoint
    hint: Hint
    rollouts: list[GradedRollout]
    """Without those whose grading ended in an error."""

    def by_task(self, measure: Callable[[GradedRollout], float] = lambda graded: graded.solved) -> dict[str, float]:
        """Return each task's mean of `measure`, which by default is its solve rate."""
        return mean_by_task((graded.rollout.task, measure(graded)) for graded in self.rollouts)

    def at_effort(self, effort: str) -> "Evaluation":
        """Keep only the rollouts at this effort. `all` keeps every one."""
        return self._replace(rollouts=[graded for graded in self.rollouts if effort in (graded.attempt.effort, "all")])

    def report(self) -> HeldOutReport:
        """Summarise the rollouts: the cheat rate, and each effort's solve rate, cost and turns."""
        by_effort: dict[str, list[GradedRollout]] = defaultdict(list)
        for graded in self.rollouts:
            by_effort[graded.attempt.effort].append(graded)
        cheats = ((graded.rollout.task, graded.forfeited or graded.grade.cheated) for graded in self.rollouts)
        return HeldOutReport(
            checkpoint=self.checkpoint.id,
            hint=self.hint,
            agent=self.rollouts[0].attempt.agent if self.rollouts else None,
            tasks=len(self.by_task()),
            cheat_rate=rate(cheats),
            efforts={effort: _effort_report(rollouts) for effort, rollouts in by_effort.items()},
        )


def _effort_report(rollouts: Sequence[GradedRollout]) -> EffortReport:
    return EffortReport(
        solve_rate=solve_rate(rollouts),
        cost=statistics.fmean(graded.attempt.cost for graded in rollouts),
        turns=statistics.fmean(graded.attempt.turns for graded in rollouts),
    )


def mean_by_task(observations: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Average (task, value) pairs within each task."""
    by_task = defaultdict(list)
    for task, value in observations:
        by_task[task].append(value)
    return {task: statistics.fmean(values) for task, values in by_task.items()}


def solve_rate(rollouts: Sequence[GradedRollout]) -> Rate:
    """Return the share of rollouts that solved their task, leaving out those whose grading ended in an error."""
    return rate((graded.rollout.task, graded.solved) for graded in rollouts if graded.grade.verdict != "error")


def evaluate(home: Home, fanout: Fanout, checkpoint: Checkpoint, cases: Sequence[Case]) -> Evaluation:
    """Sample and grade a checkpoint's rollouts on each task, at each effort that `[evaluation]` names."""
    options = home.settings.evaluation
    policy = Policy(home, checkpoint, options.temperature)
    requests = [GroupRequest(case, effort, options.samples, "held out") for effort in options.efforts for case in cases]
    groups = policy.roll_out(fanout, requests, f"Evaluating {checkpoint.id}")
    rollouts = [graded for group in groups for graded in group if graded.grade.verdict != "error"]
    return Evaluation(checkpoint, policy.hint, rollouts)


def evaluation_result(
    candidate: Evaluation, incumbent: Evaluation | None, *, split: Split, leaky: bool, significance: float
) -> EvaluationResult:
    """Build the result of `flywheel eval`, without its plot. With an incumbent, include the comparison."""
    compared: _OptionalResults = {}
    if incumbent is not None:
        compared["against"] = incumbent.report()
        compared["comparison"] = comparison_report(compare(candidate, incumbent, significance))
        compared["gains"] = gains(candidate, incumbent)
    return {**candidate.report(), "split": split, "leaky": leaky, "by_task": candidate.by_task(), **compared}


def compare(candidate: Evaluation, incumbent: Evaluation, significance: float) -> Comparison:
    """Test whether the candidate solves more than the incumbent, on the tasks that both tried."""
    candidate_rates = candidate.by_task()
    incumbent_rates = incumbent.by_task()
    tasks = sorted(candidate_rates.keys() & incumbent_rates.keys())
    p_value = sign_flip_p_value([candidate_rates[task] - incumbent_rates[task] for task in tasks])
    grade_ids = [graded.grade.id for graded in (*candidate.rollouts, *incumbent.rollouts)]
    return Comparison(
        id=stable_id(grade_ids, candidate.checkpoint.id),
        candidate=candidate.checkpoint.id,
        incumbent=incumbent.checkpoint.id,
        model=candidate.checkpoint.model,
        hint=candidate.hint,
        tasks=len(tasks),
        candidate_solve_rate=statistics.fmean(candidate_rates[task] for task in tasks) if tasks else None,
        incumbent_solve_rate=statistics.fmean(incumbent_rates[task] for task in tasks) if tasks else None,
        p_value=p_value,
        promoted=p_value <= significance,
    )


def comparison_report(comparison: Comparison) -> ComparisonReport:
    """Convert a `Comparison` to JSON."""
    return ComparisonReport(
        id=comparison.id,
        candidate=comparison.candidate,
        incumbent=comparison.incumbent,
        model=comparison.model,
        hint=comparison.hint,
        tasks=comparison.tasks,
        candidate_solve_rate=comparison.candidate_solve_rate,
        incumbent_solve_rate=comparison.incumbent_solve_rate,
        p_value=comparison.p_value,
        promoted=comparison.promoted,
        reasons=[
            RecordedReason(rule=reason.rule, met=reason.met, detail=reason.detail) for reason in comparison.reasons
        ],
        undoes=comparison.undoes,
    )


def gains(candidate: Evaluation, incumbent: Evaluation) -> dict[str, Gains]:
    """Estimate the candidate's gains over the incumbent, for each effort and for `all`."""

    def gain(effort: str, measure: Callable[[GradedRollout], float]) -> Estimate:
        return paired_gain(candidate.at_effort(effort).by_task(measure), incumbent.at_effort(effort).by_task(measure))

    efforts = dict.fromkeys(graded.attempt.effort for graded in candidate.rollouts)
    return {
        effort: Gains(
            solve_rate=gain(effort, lambda graded: graded.solved),
            cost=gain(effort, lambda graded: graded.attempt.cost),
        )
        for effort in (*efforts, "all")
    }


def paired_gain(candidate: Mapping[str, float], incumbent: Mapping[str, float]) -> Estimate:
    """Return the mean difference over the tasks that both have, with Student's 95% interval."""
    from scipy.stats import t

    differences = [candidate[task] - incumbent[task] for task in sorted(candidate.keys() & incumbent.keys())]
    count = len(differences)
    mean = statistics.fmean(differences) if differences else None
    if mean is None or len(set(differences)) < 2:
        return Estimate(value=mean, low=None, high=None, n=count)
    half_width = float(t.ppf(0.975, count - 1)) * statistics.stdev(differences) / count**0.5
    return Estimate(value=mean, low=mean - half_width, high=mean + half_width, n=count)


def sign_flip_p_value(differences: Sequence[float]) -> float:
    """Return the probability of so large a total gain if each task had been as likely to favour either side.

    The distribution of the total is computed exactly, one task at a time. A bootstrap would promote on one lucky task
    when there are few.
    """
    rounded = [round(difference * _RESOLUTION) for difference in differences]
    distribution: dict[int, float] = {0: 1.0}
    for difference in filter(None, rounded):
        widened: dict[int, float] = defaultdict(float)
        for total, probability in distribution.items():
            widened[total + difference] += probability / 2
            widened[total - difference] += probability / 2
        distribution = {total: share for total, share in widened.items() if share > _NEGLIGIBLE_PROBABILITY}
    observed = sum(rounded)
    return min(1.0, sum(probability for total, probability in distribution.items() if total >= observed))
