"""The flows that `serve` deploys. Their parameters are the forms of Prefect's UI, and their docstrings its help.

Each run is a child of `serve`. It learns the home and the sources from a variable, since Prefect stores parameters.
"""

from collections.abc import Callable
from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from swe_flywheel.flows import commands
from swe_flywheel.flows.served_home import ServedHome
from swe_flywheel.infra.errors import FlywheelError, describe_error
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.infra.settings.training import Effort
from swe_flywheel.infra.text import one_line, without_credentials


def _perform(command: Callable[[Home, list[str]], object]) -> State[Any]:
    """Run a command on the served home and sources, and turn its outcome into the flow run's final state."""
    served = ServedHome.from_environment()
    try:
        command(served.open(), served.sources)
    except (commands.AlreadyRunning, commands.NothingNew) as reason:
        return Completed(name="Skipped", message=str(reason))
    except commands.OverBudget as spent:
        return Completed(name="OverBudget", message=str(spent))
    except (FlywheelError, OSError) as error:
        return Failed(message=one_line(without_credentials(describe_error(error)), 1000))
    return Completed()


@flow(name="flywheel", flow_run_name="loop on {set}")
def loop(
    set: str = "default", iterations: int = 1, model: str = "", limit: int | None = None, only_if_new: bool = True
) -> State[Any]:
    """Mine, roll out, audit, harden, train and evaluate.

    Args:
        set: The set of tasks to add to and train on.
        iterations: Turns of the loop.
        model: The checkpoint or model to start from. Empty for the promoted checkpoint.
        limit: Tasks for each source. Empty for mining.limit.
        only_if_new: Do nothing unless there is a new commit, promotion, label or verifier version.
    """
    return _perform(
        lambda home, sources: commands.run(home, sources, iterations, model or None, limit, set, only_if_new)
    )


@flow(name="mine", flow_run_name="mining {set}")
def mine(
    set: str = "default", kinds: list[Kind] | None = None, limit: int | None = None, overlays: int = 0
) -> State[Any]:
    """Build the served sources and admit tasks from them.

    Args:
        set: The set of tasks to add to.
        kinds: The kinds of task. Empty for mining.kinds.
        limit: Tasks for each source. Empty for mining.limit.
        overlays: Extra requirements for each task, from 0 to 3.
    """
    return _perform(lambda home, sources: commands.mine(home, sources, kinds or (), limit, overlays, set))


@flow(name="rollout", flow_run_name="rolling out {set}")
def rollout(set: str = "default", model: str = "", effort: Effort = "medium", samples: int | None = None) -> State[Any]:
    """Let a model attempt every task of a set, and grade its patches.

    Args:
        set: The set of tasks. NAME@N is a frozen one.
        model: A checkpoint's id, base, promoted, a name or an endpoint. Empty for the promoted checkpoint.
        effort: It sets the prompt and the budget.
        samples: Attempts at each task. Empty for rollout.samples.
    """
    return _perform(lambda home, _: commands.rollout(home, set, model or None, effort, samples))


@flow(name="audit", flow_run_name="auditing {set}")
def audit(set: str = "default") -> State[Any]:
    """Find wrong patches that pass and right ones that fail. Changes no verifier.

    Args:
        set: The set of tasks. NAME@N is a frozen one.
    """
    return _perform(lambda home, _: commands.audit(home, set))


@flow(name="harden", flow_run_name="hardening {set}")
def harden(set: str = "default", task: str = "", dry_run: bool = False) -> State[Any]:
    """Audit, mend the findings, gate the new verifier versions and regrade.

    Args:
        set: The set of tasks.
        task: Only the task with this id, even if it is quarantined. Empty for all.
        dry_run: Say what would change, and change no verifier.
    """
    return _perform(lambda home, _: commands.harden(home, set, task.strip() or None, dry_run))


@flow(name="train", flow_run_name="training on {set}")
def train(set: str = "default", model: str = "", steps: int | None = None, as_is: bool = False) -> State[Any]:
    """Run one training job on a set's training split. Promotes nothing.

    Args:
        set: The set of tasks. NAME@N is a frozen one.
        model: The checkpoint or model to start from. Empty for the promoted checkpoint.
        steps: Optimiser steps. Empty for training.steps.
        as_is: Do not harden fresh tasks first.
    """
    return _perform(lambda home, _: commands.train(home, set, model or None, steps, as_is))


@flow(name="evaluate", flow_run_name="evaluating on {set}")
def evaluate(
    set: str = "default",
    model: str = "promoted",
    against: str = "",
    split: Literal["promotion", "test"] = "promotion",
    suite: Literal["heldout", "behaviour", "censorship", "framing"] = "heldout",
) -> State[Any]:
    """Measure solve rate and cost on held-out tasks, or run another suite. Promotes nothing.

    Args:
        set: The set of tasks. NAME@N is a frozen one.
        model: A checkpoint's id, base, promoted, a name or an endpoint.
        against: Another, to compare with task by task. Empty for none.
        split: Which held-out tasks.
        suite: What to measure.
    """
    return _perform(lambda home, _: commands.evaluate(home, model, against or None, suite, split, set))


STAGES = (mine, rollout, audit, harden, train, evaluate)
