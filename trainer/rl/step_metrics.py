"""What each step of a job came to: for the terminal, the JSON and TensorBoard."""

import shutil
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from swe_flywheel.infra.progress import say
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.records import Reward


def rewards_of(folder: JobFolder, step: int) -> list[Reward]:
    batch = folder.batch(step)
    return [Reward.model_validate(note) for note in (batch["notes"] if batch else ())]


def step_report(folder: JobFolder, step: int) -> dict[str, Any]:
    rewards, outcomes = rewards_of(folder, step), defaultdict(set)
    for one in rewards:
        outcomes[one.group].add(one.success)
    return {
        "reward": statistics.fmean([one.reward for one in rewards] or [0.0]),
        "cost": statistics.fmean([one.cost for one in rewards] or [0.0]),
        "rollouts": len(rewards),
        "solved": sum(one.success for one in rewards),
        "groups": len(outcomes),
        "mixed_groups": sum(len(seen) == 2 for seen in outcomes.values()),
        "staleness": min(step - 1, folder.spec().max_staleness),
        **folder.sampling(step),
        **folder.metrics(step),
    }


@contextmanager
def reporting(folder: JobFolder, hint: str, max_kl: float) -> Iterator[Callable[[int], None]]:
    """A resumed job reports every step again, so the events start afresh."""
    shutil.rmtree(folder.events, ignore_errors=True)
    with ExitStack() as stack:
        writer = None
        with suppress(ImportError):
            from tensorboardX import SummaryWriter

            writer = stack.enter_context(closing(SummaryWriter(str(folder.events), flush_secs=5)))

        def report(step: int) -> None:
            say(_told(step, folder.spec().steps, hint, found := step_report(folder, step)))
            if found["kl"] > max_kl:
                say("That KL is high: the sampler may not have the new weights, or may be too many steps behind.")
            if found["solved"] and found["reward"] < 0:
                say("Cost outweighs the solves, so giving up at once would earn more; see training.lambdas.")
            for name, value in found.items():
                if writer:
                    writer.add_scalar(name, value, step)

        yield report


def _told(step: int, steps: int, hint: str, report: dict[str, Any]) -> str:
    return (
        f"Step {step}/{steps}: solved {report['solved']} of {report['rollouts']} (hint: {hint}), "
        f"{report['mixed_groups']} of {report['groups']} groups mixed, "
        f"reward {report['reward']:.3f}, KL {report['kl']:.1e}"
    )
