"""What the report shows, as plain data. Long text is cut, and the commands that show all of it are named."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from swe_flywheel.environments.records import Source
from swe_flywheel.flows.records import Iteration, Stage
from swe_flywheel.flows.report.findings import Finding, findings
from swe_flywheel.flows.summaries import charts
from swe_flywheel.flows.summaries.charts import Chart, ChartPoint, percent
from swe_flywheel.flows.summaries.stage_tables import audit_rows, decision_row, iteration_rows, told_counts
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.infra.settings.training import SUITES
from swe_flywheel.infra.text import printable
from swe_flywheel.trainer.checkpoints.manual_promotion import list_decisions
from swe_flywheel.verifiers.grading.cases import Case, cases_in
from swe_flywheel.verifiers.hardening import version_diff as versions
from swe_flywheel.verifiers.records import Rollout

Json = dict[str, Any]
MOST_FINDINGS = 2000
_CHARACTERS, _CHECKS, _MESSAGES = 4000, 8, 40
_STATES = ("open", "quarantined", "mended")


def contents(home: Home, set_name: str) -> Json:
    cases, iterations = cases_in(home.store, set_name), home.store.find(Iteration)
    found = sorted(
        findings(home.store, cases), key=lambda one: (_STATES.index(one.state), one.entry.rollout.origin == "probe")
    )
    shown, counts = found[:MOST_FINDINGS], Counter(one.case.task.id for one in found)
    sources = {one.id: one.repository for one in home.store.find(Source)}
    changes = {_change_key(one): one for one in shown}
    return {
        "set": set_name,
        "summary": _summary(home, set_name, cases, found),
        "charts": [charts.svg(chart) for chart in _charts(iterations) if chart.points()],
        "iterations": [[[printable(cell) for cell in row] for row in iteration_rows(one)] for one in iterations],
        "suites": [[_suite(one.stages[name]) for name in SUITES if name in one.stages] for one in iterations],
        "decisions": [list(map(_cut, decision_row(one))) for one in reversed(list_decisions(home))],
        "tasks": [
            _task(home, case) | {"source": sources[case.task.source], "findings": counts[case.task.id]}
            for case in with_progress("Reading tasks", iter(cases), len(cases))
        ],
        "findings": [_finding(home, one) for one in shown],
        "findings_left_out": len(found) - len(shown),
        "changes": {key: _verifier_change(home, one) for key, one in changes.items()},
    }


def _cut(text: str | bytes) -> str:
    whole = (text.decode(errors="surrogateescape") if isinstance(text, bytes) else text).replace("\r\n", "\n")
    more = f"\n[{len(whole) - _CHARACTERS} more characters]" if len(whole) > _CHARACTERS else ""
    return printable(whole[:_CHARACTERS]) + more


def _suite(result: Json) -> list[list[str]]:
    rows, headers = suite_table(result)
    return [list(map(_cut, row)) for row in (headers, *rows[:-1])]


def _summary(home: Home, set_name: str, cases: Sequence[Case], found: Sequence[Finding]) -> list[tuple[str, str]]:
    audits = home.store.find(Stage, run=Stage.audits_of(set_name))
    hardened, quarantined = sum(one.verifier.hardened for one in cases), sum(bool(one.quarantine) for one in cases)
    return [
        ("tasks", f"{len(cases)} ({told_counts(Counter(case.task.kind for case in cases))})"),
        (
            "verifiers",
            f"{hardened} hardened, {quarantined} quarantined",
        ),
        ("findings", told_counts(Counter(one.state for one in found))),
        *(
            (f"last audit: {what.strip()}", told)
            for one in audits[-1:]
            for what, told in audit_rows(one.result | {"findings": []})[1:]
        ),
    ]


def _charts(iterations: Sequence[Iteration]) -> list[Chart]:
    stages = list(enumerate((one.stages for one in iterations), 1))
    errors = {
        told: [point for x, one in stages for point in percent(x, one["audit"][name])]
        for name, told in (
            ("false_positive_rate", "wrong patches that pass"),
            ("false_negative_rate", "right patches that fail"),
        )
    }
    solved = {
        name: [
            ChartPoint(x, 100 * rate)
            for x, one in stages
            if (rate := one["evaluate"]["comparison"][f"{name}_solve_rate"]) is not None
        ]
        for name in ("candidate", "incumbent")
    }
    return [
        Chart("Verifier errors (%), with 95% intervals", "iteration", errors),
        Chart("Held-out tasks solved (%)", "iteration", solved),
        Chart("Active tasks", "iteration", {"": [ChartPoint(x, one.tasks) for x, one in enumerate(iterations, 1)]}),
        *charts.step_charts([step for _, one in stages for step in one["train"]["steps"]]),
        *(charts.cost_chart(one["evaluate"]) for _, one in stages[-1:]),
    ]


def _task(home: Home, case: Case) -> Json:
    return {
        **case.task.model_dump(include={"id", "kind", "split"}),
        "focus": printable(case.task.focus),
        "state": "quarantined" if case.quarantine else "active",
        "version": case.verifier.version,
        "quarantine": _cut(case.quarantine or ""),
        "statement": _cut(case.verifier.statement),
        "gold": _cut(home.blobs.get(case.task.gold_patch)),
        "changes": _cut("\n".join(case.verifier.changes)),
    }


def _finding(home: Home, finding: Finding) -> Json:
    rollout, label, grade = finding.entry
    return {
        "id": rollout.id,
        "task": rollout.task,
        "kind": str(finding.entry.finding).replace("_", " "),
        "state": finding.state,
        "author": _cut(rollout.author),
        "labelled_by": label.source,
        "version": grade.version,
        "evidence": _cut("\n".join([label.evidence, *grade.reasons])),
        "patch": _cut(home.blobs.get(rollout.patch)),
        "trajectory": _trajectory(home, rollout),
        "change": _change_key(finding),
    }


def _trajectory(home: Home, rollout: Rollout) -> list[tuple[str, str]]:
    if rollout.attempt:
        record = home.blobs.get_json(rollout.attempt.trajectory)
        said = [
            (one["role"], f"{one['content'] or ''}{one.get('tool_calls') or ''}") for one in record.get("messages", ())
        ]
    else:
        said = [
            (f"step {step}", one)
            for step, one in (home.blobs.get_json(rollout.trajectory) if rollout.trajectory else ())
        ]
    if len(said) > _MESSAGES:
        said[_MESSAGES // 2 : -_MESSAGES // 2] = [("", f"[{len(said) - _MESSAGES} more messages]")]
    return [(who, _cut(text)) for who, text in said]


def _change_key(finding: Finding) -> str:
    return f"{finding.case.task.id}@{finding.entry.grade.version}"


def _verifier_change(home: Home, finding: Finding) -> str:
    """From the version that erred to the newest, as a diff."""
    if finding.entry.grade.version == finding.case.verifier.version:
        return ""
    change = versions.difference(
        home, versions.at_version(home, finding.case, finding.entry.grade.version), finding.case
    )
    lines = [*change["changes"], change["statement"], change["test_files"]]
    for mark, what in (("-", "removed"), ("+", "added")):
        lines += [f"{mark} {test}" for test in change[f"tests_{what}"][:_CHECKS]]
        for check in (sealed := change[f"sealed_{what}"])[:_CHECKS]:
            lines += [f"{mark} {line}" for line in (*check["call"].splitlines(), f"# {check['expected']}", "")]
        lines += [f"{mark} [{len(sealed) - _CHECKS} more sealed checks]"] * (len(sealed) > _CHECKS)
    return _cut("\n".join(filter(None, lines)))
