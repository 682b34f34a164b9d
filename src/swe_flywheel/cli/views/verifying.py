"""Prints the results of the commands in `cli/commands/verifying.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from swe_flywheel.cli.views.grading import format_flag
from swe_flywheel.cli.views.output import (
    MAX_LISTED,
    print_fields,
    print_indented,
    print_statement_and_patch,
    print_table,
    print_text,
)
from swe_flywheel.flows.summaries.stage_tables import audit_rows, harden_rows, lineage_rows, weak_task_rows

if TYPE_CHECKING:
    from swe_flywheel.api import results
    from swe_flywheel.verifiers.hardening.results import VersionStep
    from swe_flywheel.verifiers.hardening.version_diff import SealedCheckRow

_MAX_SEALED_CHECKS = 10
_MAX_WEAK_TASKS = 5
_UNREACHED = "these checks do not reach the change, so the fix is judged only on its tests' inputs"


def print_audit(report: results.AuditReport) -> None:
    """Print the first findings with their evidence, the first flagged steps, the weakest tasks and the rates."""
    for finding in report["findings"][:MAX_LISTED]:
        print_text(f"{finding['kind']} on task {finding['task']}: rollout {finding['rollout']} ({finding['author']})")
        _print_block("    ", [*finding["evidence"].splitlines(), f"$ {finding['command']}"])
    for flag in report["flagged"][:MAX_LISTED]:
        print_text(f"rollout {flag['rollout']}: {format_flag(flag)}")
    if len(report["findings"]) > MAX_LISTED:
        print_text(f"These are the first {MAX_LISTED} findings; --json has them all.")
    if weak_tasks := weak_task_rows(report)[:_MAX_WEAK_TASKS]:
        print_table(weak_tasks, ("weakest tasks", "strength"))
        print()
    print_table(audit_rows(report))


def print_hardening(result: results.HardenResult) -> None:
    """Print what each new version changed, why each task was quarantined, and the totals."""
    unreached = set(result["unreached"])
    for step in result["revised"]:
        print_indented(_format_step(step), [*step["changes"], *([_UNREACHED] if step["task"] in unreached else [])])
    for quarantine in result["quarantined"]:
        print_text(f"task {quarantine['task']}: quarantined, because {quarantine['reason']}")
    print_table(harden_rows(result))


def print_verifier(verifier: results.VerifierDetails) -> None:
    """Print a version's statement, fields and first sealed checks, and what each version changed."""
    print_text(f"{verifier['statement']}\n")
    fields = {
        **verifier,
        "pass_to_pass": len(verifier["pass_to_pass"]),
        "sealed_checks": len(verifier["sealed_checks"]),
        "waivers": list(verifier["waivers"]),
    }
    print_fields(fields, omit=("statement", "versions", "changes"))
    _print_sealed_checks("", verifier["sealed_checks"])
    for version in verifier["versions"]:
        print_indented(f"version {version['version']}", version["changes"] or ["as mined"])


def print_verifier_diff(diff: results.VerifierDiff) -> None:
    """Print what differs between two versions, with `-` before what was removed and `+` before what was added."""
    print_indented(_format_step(diff), diff["changes"])
    print()
    removed_tests = "".join(f"- {test}\n" for test in diff["tests_removed"])
    added_tests = "".join(f"+ {test}\n" for test in diff["tests_added"])
    print_text(diff["statement"] + diff["test_files"] + removed_tests + added_tests)
    _print_sealed_checks("- ", diff["sealed_removed"])
    _print_sealed_checks("+ ", diff["sealed_added"])


def print_manual_edit(edit: results.AddTestResult | results.RollbackResult) -> None:
    """Print the new version's changes, the verdicts that it changed, and the checkpoints that this affects."""
    verdicts = [f"rollout {rollout} now gets: {verdict}" for rollout, verdict in edit["verdicts_changed"].items()]
    lineage = [" ".join(row) for row in lineage_rows(edit["lineage"])]
    print_indented(_format_step(edit), [*edit["changes"], *verdicts, *lineage])


def print_rollout_list(rollouts: list[results.RolloutSummary]) -> None:
    """Print a row for each rollout."""
    if not rollouts:
        print_text("No rollouts yet. Run `flywheel rollout`, or `flywheel grade --predictions FILE`.")
        return
    rows = (
        (
            row["id"],
            row["task"],
            row["author"],
            row["verdict"],
            row["label"],
            row["label_source"],
            len(row["flags"]) or "",
        )
        for row in rollouts
    )
    print_table(rows, ("id", "task", "author", "verdict", "label", "labelled by", "flags"))


def print_rollout(rollout: results.RolloutDetails) -> None:
    """Print a rollout's statement and patch, those of its main fields that are set, its evidence and its flags."""
    print_statement_and_patch(rollout["statement"], rollout["patch"] or "(the empty patch)")
    shown = ("id", "task", "author", "verdict", "reasons", "label", "label_source", "doubt", "command")
    print_fields({key: value for key in shown if (value := rollout.get(key))})
    print_text("\n".join([rollout["evidence"], *map(format_flag, rollout["flags"])]))


def print_replay(replay: results.ReplayResult) -> None:
    """Print the new verdict, and what the witness gives on the starting tree, gold and the patch."""
    print_fields(replay, omit=("witness", "evidence"))
    witness = replay["witness"]
    if not witness:
        print_text(replay["evidence"])
        return
    print_text(witness["call"])
    print_fields({"start": witness["start"], "gold": witness["gold"], "patch": witness["patch"]})
    print_text("The witness holds." if witness["holds"] else "The witness does not tell the patch from gold.")


def _format_step(step: VersionStep) -> str:
    return f"task {step['task']}: version {step['from']} to {step['to']}"


def _print_sealed_checks(prefix: str, checks: Sequence[SealedCheckRow]) -> None:
    for check in checks[:_MAX_SEALED_CHECKS]:
        _print_block(
            prefix, [*check["call"].splitlines(), f"# {check['expected']}", f"# Fair, since {check['evidence']}."]
        )
    if len(checks) > _MAX_SEALED_CHECKS:
        print_text(f"{prefix}... and {len(checks) - _MAX_SEALED_CHECKS} more; --json has them all.\n")


def _print_block(prefix: str, lines: Sequence[str]) -> None:
    """Print each line after a prefix, and then an empty line."""
    print_text("".join(f"{prefix}{line}\n" for line in lines))
