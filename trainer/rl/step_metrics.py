"""Reporting each step of a job: in the terminal, in the command's JSON and in TensorBoard."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from statistics import fmean

from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.job_folder import JobFolder, SamplingMetrics, StepMetrics
from swe_flywheel.trainer.records import Reward


class StepReport(SamplingMetrics, StepMetrics):
    """One RL step: how its rollouts did, with what the sampler and the job measured."""

    reward: float
    """The mean over its rollouts."""
    cost: float
    """The mean over its rollouts, in USD."""
    rollouts: int
    solved: int
    proved_wrong: int
    """Rollouts that passed, and were not paid because an examination proved them wrong."""
    groups: int
    mixed_groups: int
    """Groups with both a success and a failure."""
    staleness: int
    """How many steps the sampler's weights were behind the trainer's."""


def read_rewards(folder: JobFolder, step: int) -> list[Reward]:
    """Read the `Reward` records of a step's batch. There are none if it has not been sampled yet."""
    batch = folder.batch(step)
    return [Reward.model_validate(note) for note in batch["notes"]] if batch else []


def step_report(folder: JobFolder, step: int) -> StepReport:
    """Summarise a finished step from the files in the job's folder."""
    rewards = read_rewards(folder, step)
    outcomes_by_group = defaultdict(set)
    for record in rewards:
        outcomes_by_group[record.group].add(record.success)
    return {
        "reward": fmean(record.reward for record in rewards) if rewards else 0.0,
        "cost": fmean(record.cost for record in rewards) if rewards else 0.0,
        "rollouts": len(rewards),
        "solved": sum(record.success for record in rewards),
        "proved_wrong": sum(record.proved_wrong for record in rewards),
        "groups": len(outcomes_by_group),
        "mixed_groups": sum(len(outcomes) == 2 for outcomes in outcomes_by_group.values()),
        "staleness": min(step - 1, folder.spec().max_staleness),
        **folder.sampling(step),
        **folder.metrics(step),
    }


@contextmanager
def step_reporter(folder: JobFolder, hint: str) -> Iterator[Callable[[int], StepReport]]:
    """Yield a function that prints a finished step, and logs it to TensorBoard if tensorboardX is installed.

    A resumed job reports every step again, so the old TensorBoard events are deleted first.
    """
    shutil.rmtree(folder.tensorboard, ignore_errors=True)
    with ExitStack() as stack:
        writer = None
        with suppress(ImportError):
            from tensorboardX import SummaryWriter

            writer = stack.enter_context(closing(SummaryWriter(str(folder.tensorboard), flush_secs=5)))

        def report_step(step: int) -> StepReport:
            report = step_report(folder, step)
            _print_step(report, f"Step {step}/{folder.spec().steps}", hint)
            if writer:
                for name, value in report.items():
                    writer.add_scalar(name, value, step)
            return report

        yield report_step


def _print_step(report: StepReport, title: str, hint: str) -> None:
    """Print a step's figures, with a warning if they show a common mistake in the settings."""
    say(
        f"{title}: solved {report['solved']} of {report['rollouts']} (hint: {hint}), "
        f"{report['mixed_groups']} of {report['groups']} groups mixed, "
        f"reward {report['reward']:.3f}, KL {report['kl']:.1e}"
    )
    if report["proved_wrong"]:
        say(f"{report['proved_wrong']} more passed, but were proved wrong and not paid.")
    if report["solved"] and report["reward"] < 0:
        say("Cost outweighs the solves, so giving up at once would earn more; see training.lambdas.")
