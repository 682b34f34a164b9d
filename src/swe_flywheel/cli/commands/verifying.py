"""The commands that find and mend verifier errors: `audit`, `harden`, `review`, `label`, `verifiers`, `rollouts`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from swe_flywheel.cli.options import InSet, RolloutId, SetName, TaskId
from swe_flywheel.cli.registration import command, subcommands
from swe_flywheel.cli.review_dialogue import review_interactively
from swe_flywheel.cli.views.output import print_fields, print_nothing
from swe_flywheel.cli.views.verifying import (
    print_audit,
    print_hardening,
    print_manual_edit,
    print_replay,
    print_rollout,
    print_rollout_list,
    print_verifier,
    print_verifier_diff,
)

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.api.flywheel import Flywheel

commands = Typer()
verifier_commands = subcommands(
    commands, "verifiers", "Look at a task's verifier, add a test to it, or go back to an earlier version."
)
rollout_commands = subcommands(commands, "rollouts", "Look at rollouts, and run their evidence again.")

Version = Annotated[int | None, Argument(metavar="[VERSION]", help="Default: the newest.")]


@command(commands, "audit", print_audit)
def audit(flywheel: "Flywheel", set_name: SetName = "default") -> "results.AuditReport":
    """Find wrong patches that pass and right ones that fail. Changes no verifier."""
    return flywheel.audit(set=set_name)


@command(commands, "harden", print_hardening)
def harden(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    task: Annotated[str | None, Option(metavar="ID", help="Only this task.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and change no verifier.")] = False,
) -> "results.HardenResult":
    """Audit, seal behaviour around each change, mend the findings, gate the new versions and regrade."""
    return flywheel.harden(set=set_name, task=task, dry_run=dry_run)


@command(commands, "review", print_nothing, dialogue=review_interactively)
def review(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    limit: Annotated[int, Option(help="How many to show.")] = 50,
) -> "results.ReviewQueue":
    """Decide the rollouts that the audit could not, the most useful first. With --json, list them."""
    return flywheel.review(set=set_name, limit=limit)


@command(commands, "label", print_fields)
def label(
    flywheel: "Flywheel",
    rollout: RolloutId,
    label: Annotated[str, Argument(metavar="correct|wrong")],
    note: Annotated[str, Option(metavar="TEXT", help="Why.")] = "",
) -> "results.LabelResult":
    """Record your own label for a rollout. It outranks all others."""
    return flywheel.label(rollout, label, note=note)


@command(verifier_commands, "show", print_verifier)
def show_verifier(flywheel: "Flywheel", task: TaskId, version: Version = None) -> "results.VerifierDetails":
    """Show a version's statement and checks, and what each version changed."""
    return flywheel.verifiers_show(task, version)


@command(verifier_commands, "diff", print_verifier_diff)
def diff(
    flywheel: "Flywheel",
    task: TaskId,
    old: Annotated[int | None, Argument(metavar="[FROM]", help="Default: the version before TO.")] = None,
    new: Annotated[int | None, Argument(metavar="[TO]", help="Default: the newest.")] = None,
) -> "results.VerifierDiff":
    """Show what differs between two versions."""
    return flywheel.verifiers_diff(task, old, new)


@command(verifier_commands, "add-test", print_manual_edit)
def add_test(
    flywheel: "Flywheel", task: TaskId, file: Annotated[Path, Argument(metavar="FILE", help="A file of tests.")]
) -> "results.AddTestResult":
    """Require a file of your own tests, if gold and every correct rollout pass it, and regrade."""
    return flywheel.verifiers_add_test(task, file)


@command(verifier_commands, "rollback", print_manual_edit)
def rollback(
    flywheel: "Flywheel",
    task: TaskId,
    version: Annotated[int | None, Argument(metavar="[VERSION]", help="Default: the one before the newest.")] = None,
) -> "results.RollbackResult":
    """Make an earlier version the newest again, end any quarantine, and regrade."""
    return flywheel.verifiers_rollback(task, version)


@command(rollout_commands, "list", print_rollout_list)
def list_rollouts(
    flywheel: "Flywheel",
    set_name: SetName = "default",
    task: Annotated[str | None, Option(metavar="ID", help="Only this task's.")] = None,
    probes: Annotated[bool, Option("--probes", help="Also list the audit's own probes.")] = False,
) -> "list[results.RolloutSummary]":
    """List rollouts with their verdicts and labels."""
    return flywheel.rollouts_list(set=set_name, task=task, probes=probes)


@command(rollout_commands, "show", print_rollout)
def show_rollout(flywheel: "Flywheel", rollout: RolloutId) -> "results.RolloutDetails":
    """Show a rollout's statement, patch, verdict and evidence."""
    return flywheel.rollouts_show(rollout)


@command(rollout_commands, "replay", print_replay, failed=lambda result: result["verdict"] == "error")
def replay(flywheel: "Flywheel", rollout: RolloutId, set_name: InSet = None) -> "results.ReplayResult":
    """Grade a rollout again, and run its witness on the starting tree, gold and the patch."""
    return flywheel.rollouts_replay(rollout, set=set_name)
