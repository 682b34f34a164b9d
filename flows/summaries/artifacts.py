"""Shows each stage's result in Prefect's UI, as artifacts.

Whatever a repository or a model wrote goes in a table, because Prefect shows a table's cells as text and not Markdown.
"""

import base64
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import islice
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_image_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from swe_flywheel.flows.results import HardenResult, MineResult, TrainResult
from swe_flywheel.flows.summaries import stage_tables
from swe_flywheel.flows.summaries.charts import kl_chart, reward_chart
from swe_flywheel.flows.summaries.formatting import yes_or_no
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.charts import Chart, draw_svg
from swe_flywheel.infra.progress import mirroring_progress
from swe_flywheel.infra.status_board import Status
from swe_flywheel.infra.text import printable, without_credentials
from swe_flywheel.trainer.evaluation.heldout import ComparisonReport, EvaluationResult
from swe_flywheel.trainer.evaluation.plots import cost_chart
from swe_flywheel.trainer.rl.rollouts import RolloutReport
from swe_flywheel.trainer.suites.run import SuiteResult
from swe_flywheel.verifiers.audit.report import AuditReport

_MAX_ROWS = 100
_MAX_CELL_LENGTH = 1500


def showing_progress() -> AbstractContextManager[None]:
    """Return a context in which each progress bar is also a progress artifact of the flow run."""
    return mirroring_progress(_ProgressArtifact)


class _ProgressArtifact:
    """Copies one progress bar to Prefect. The artifact is made when the bar is first copied."""

    def __init__(self) -> None:
        self._id: UUID | None = None
        self._lock = threading.Lock()

    def __call__(self, status: Status) -> None:
        with self._lock, suppress(Exception):  # The work goes on while the server is away.
            percent = min(100, 100 * status.done / (status.total or 1))
            # A description is Markdown, and this one names a repository.
            description = f"`{status.describe(time.monotonic()).replace('`', '')}`"
            if self._id:
                update_progress_artifact(self._id, percent, description)
            else:
                self._id = cast(UUID, create_progress_artifact(percent, description=description))


def show_table(
    key: str, description: str, rows: Iterable[Sequence[object]], headers: Sequence[str] = ("what", "result")
) -> None:
    """Create a table artifact from the first rows, with long cells cut and credentials removed. Skip an empty one."""
    table = []
    for row in islice(rows, _MAX_ROWS):
        cells = [printable(without_credentials(str(cell)))[:_MAX_CELL_LENGTH] for cell in row]
        table.append(dict(zip(headers, cells, strict=True)))
    if table:
        create_table_artifact(table, key, description)


def show_mining(set_name: str, result: MineResult) -> None:
    """Show the funnel from candidates to tasks."""
    show_table(_key(set_name, "mining funnel"), "From candidates to tasks", stage_tables.funnel_rows(result))


def show_rollouts(set_name: str, result: RolloutReport) -> None:
    """Show the solve rate of the sampled rollouts."""
    show_table(_key(set_name, "rollouts"), "What the model solved", stage_tables.rollout_rows(result))


def show_audit(set_name: str, result: AuditReport) -> None:
    """Show the error rates, the weakest tasks, and the first findings with their witnesses."""
    show_table(_key(set_name, "error rates"), "Both error rates, with 95% intervals", stage_tables.audit_rows(result))
    weak_tasks = stage_tables.weak_task_rows(result)
    description = f"Tasks that passed a variant, weakest first: {min(_MAX_ROWS, len(weak_tasks))} of {len(weak_tasks)}"
    show_table(_key(set_name, "strength"), description, weak_tasks, ("task", "strength"))
    findings = result["findings"]
    show_table(
        _key(set_name, "findings"),
        f"Findings and their witnesses: {min(_MAX_ROWS, len(findings))} of {len(findings)}",
        ((row["kind"], row["task"], row["author"], row["evidence"], row["command"]) for row in findings),
        ("kind", "task", "author", "evidence", "command"),
    )


def show_hardening(set_name: str, result: HardenResult) -> None:
    """Show which tasks were quarantined and what each new verifier version changed."""
    rows = stage_tables.harden_rows(result)
    for quarantine in result["quarantined"]:
        rows.append((quarantine["task"], f"quarantined, because {quarantine['reason']}"))
    for step in result["revised"]:
        rows.append((step["task"], f"version {step['from']} to {step['to']}: {'; '.join(step['changes'])}"))
    show_table(_key(set_name, "verifier changes"), f"What hardening changed, in up to {_MAX_ROWS} rows", rows)


def show_training(set_name: str, result: TrainResult) -> None:
    """Show the job's summary, and charts of its reward and KL."""
    show_table(_key(set_name, "training"), "The training job", stage_tables.train_rows(result))
    _show_chart(_key(set_name, "reward"), reward_chart(result["steps"]))
    _show_chart(_key(set_name, "kl"), kl_chart(result["steps"]))


def show_evaluation(set_name: str, result: EvaluationResult) -> None:
    """Show the held-out solve rates, and their chart against cost."""
    show_table(_key(set_name, "evaluation"), "Held-out solve rates and cost", stage_tables.evaluation_rows(result))
    _show_chart(_key(set_name, "cost performance"), cost_chart(result))


def show_suite(set_name: str, result: SuiteResult) -> None:
    """Show a suite's table. The models' names go in its first row, since they may be equal or hold any text."""
    rows, headers = suite_table(result)
    columns = ("what", "model", "against", "difference")[: len(headers)]
    show_table(_key(set_name, result["suite"]), f"The {result['suite']} suite", [["", *headers[1:]], *rows], columns)


def show_decision(set_name: str, held_out: ComparisonReport, decision: ComparisonReport) -> None:
    """Show a promotion decision: the held-out comparison, and each rule of the policy."""
    rows = [
        ("candidate", decision["candidate"]),
        ("incumbent", decision["incumbent"]),
        ("comparison", stage_tables.format_comparison(held_out)),
        *stage_tables.reason_rows(decision),
        ("promoted", yes_or_no(decision["promoted"])),
    ]
    show_table(_key(set_name, "promotion"), "The promotion decision", rows)


def _show_chart(key: str, chart: Chart) -> None:
    if not chart.is_empty():
        encoded = base64.b64encode(draw_svg(chart).encode()).decode()
        create_image_artifact(f"data:image/svg+xml;base64,{encoded}", key, chart.title)


def _key(set_name: str, topic: str) -> str:
    """Return an artifact's key. Prefect lists the artifacts that share one together, newest first."""
    return re.sub(r"[^a-z0-9]+", "-", f"{set_name} {topic}".lower()).strip("-")
