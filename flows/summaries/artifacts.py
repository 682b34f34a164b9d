"""What each stage leaves in Prefect's UI. Whatever a repository or a model wrote goes in a table, which shows text."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from prefect.artifacts import create_image_artifact, create_table_artifact

from swe_flywheel.flows.summaries import charts
from swe_flywheel.flows.summaries import stage_tables as tables
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.text import printable, without_credentials

Result = Mapping[str, Any]
_ROWS, _CHARACTERS = 100, 1500


def _key(set_name: str, what: str) -> str:
    """Artifacts with one key are listed together, newest first."""
    return re.sub(r"[^a-z0-9]+", "-", f"{set_name} {what}".lower()).strip("-")


def show_table(
    key: str, description: str, rows: Iterable[Sequence[object]], headers: Sequence[str] = ("what", "result")
) -> None:
    cells = [[printable(without_credentials(str(cell)))[:_CHARACTERS] for cell in row] for row in islice(rows, _ROWS)]
    if cells:
        create_table_artifact([dict(zip(headers, row, strict=True)) for row in cells], key, description)


def _show_chart(key: str, chart: charts.Chart) -> None:
    if chart.points():
        picture = base64.b64encode(charts.svg(chart).encode()).decode()
        create_image_artifact(f"data:image/svg+xml;base64,{picture}", key, chart.title)


def mined(set_name: str, result: Result) -> None:
    admitted = [("candidates decided", len(result["tasks"]) + sum(result["rejected"].values()))]
    rejected = [(f"rejected: {reason}", count) for reason, count in result["rejected"].items()]
    rest = [row for row in tables.mine_rows(result) if row[0] != "rejected"]
    show_table(_key(set_name, "mining funnel"), "From candidates to tasks", [*admitted, *rejected, *rest])


def sampled(set_name: str, result: Result) -> None:
    show_table(_key(set_name, "rollouts"), "What the model solved", tables.rollout_rows(result))


def audited(set_name: str, result: Result) -> None:
    show_table(_key(set_name, "error rates"), "Both error rates, with 95% intervals", tables.audit_rows(result))
    columns = ("kind", "task", "author", "evidence", "command")
    rows = ([one[name] for name in columns] for one in result["findings"])
    show_table(
        _key(set_name, "findings"),
        f"Findings and their witnesses: {min(_ROWS, len(result['findings']))} of {len(result['findings'])}",
        rows,
        columns,
    )


def hardened(set_name: str, result: Result) -> None:
    revised = [
        (one["task"], "version {from} to {to}: ".format(**one) + "; ".join(one["changes"])) for one in result["revised"]
    ]
    quarantined = [(one["task"], f"quarantined, because {one['reason']}") for one in result["quarantined"]]
    rows = [*tables.harden_rows(result), *quarantined, *revised]
    show_table(_key(set_name, "verifier changes"), f"What hardening changed, in up to {_ROWS} rows", rows)


def trained(set_name: str, result: Result) -> None:
    show_table(_key(set_name, "training"), "The training job", tables.train_rows(result))
    for name, chart in zip(("reward", "kl"), charts.step_charts(result["steps"]), strict=True):
        _show_chart(_key(set_name, name), chart)


def evaluated(set_name: str, result: Result) -> None:
    show_table(_key(set_name, "evaluation"), "Held-out solve rates and cost", tables.evaluation_rows(result))
    _show_chart(_key(set_name, "cost performance"), charts.cost_chart(result))


def suite_run(set_name: str, result: Result) -> None:
    rows, headers = suite_table(result)
    sides = ("what", "model", "against", "difference")[: len(headers)]
    show_table(_key(set_name, result["suite"]), f"The {result['suite']} suite", [["", *headers[1:]], *rows], sides)


def decided(set_name: str, evaluation: Result, decision: Result | None = None) -> None:
    decision = decision or evaluation["comparison"]
    rows = [(name, decision[name]) for name in ("candidate", "incumbent")]
    rows += [("comparison", tables.told_comparison(evaluation["comparison"])), *tables.reason_rows(decision)]
    rows += [("promoted", "yes" if decision["promoted"] else "no")]
    show_table(_key(set_name, "promotion"), "The promotion decision", rows)
