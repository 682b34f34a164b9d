"""Gathers what the report shows, as the plain data that `page.js` reads. Long text is cut."""

from collections import Counter
from collections.abc import Sequence

from typing_extensions import TypedDict

from swe_flywheel.environments.records import Source
from swe_flywheel.flows.audit_history import past_audits
from swe_flywheel.flows.records import Iteration
from swe_flywheel.flows.report.findings import Finding, FindingState, findings_by_urgency
from swe_flywheel.flows.results import IterationResult, iteration_result
from swe_flywheel.flows.summaries.charts import loop_charts
from swe_flywheel.flows.summaries.formatting import TableRows, format_counts, format_strength, format_strength_briefly
from swe_flywheel.flows.summaries.stage_tables import audit_figure_rows, decision_row, iteration_rows
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.charts import draw_svg
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.infra.settings.training import SUITES
from swe_flywheel.infra.text import printable
from swe_flywheel.trainer.checkpoints.manual_promotion import list_decisions
from swe_flywheel.verifiers.grading.cases import Case, cases_in
from swe_flywheel.verifiers.hardening.version_diff import at_version, diff_verifiers
from swe_flywheel.verifiers.records import Rollout
from swe_flywheel.verifiers.strength import Strength, load_strengths

_MAX_FINDINGS = 2000
_MAX_TEXT_LENGTH = 4000
_MAX_CHECKS = 8
_MAX_MESSAGES = 40

_TextTable = list[list[str]]
"""Rows of cells. The first row holds the headers."""


class ReportChart(TypedDict):
    """A chart, with the title that serves as its alternative text."""

    title: str
    svg: str


class ReportTask(TypedDict):
    """A task's row in the list, and its own page."""

    id: str
    source: str
    kind: str
    focus: str
    split: str
    state: str
    version: int
    strength: str
    strength_in_words: str
    findings: int
    quarantine: str
    statement: str
    gold: str
    changes: str


class ReportFinding(TypedDict):
    """A finding's row in the list, and its own page."""

    id: str
    """The rollout's."""
    task: str
    kind: str
    state: FindingState
    author: str
    labelled_by: str
    version: int
    evidence: str
    patch: str
    trajectory: list[tuple[str, str]]
    """Pairs of a role or step, and its text."""
    change: str
    """A key of `ReportContents.changes`."""


class ReportContents(TypedDict):
    """All of the page's data."""

    set: str
    summary: TableRows
    charts: list[ReportChart]
    iterations: list[TableRows]
    suites: list[list[_TextTable]]
    """For each iteration, the table of each suite that ran."""
    decisions: TableRows
    tasks: list[ReportTask]
    findings: list[ReportFinding]
    findings_left_out: int
    changes: dict[str, str]
    """By `TASK@VERSION`, the diff from that verifier to the newest. Findings of one version share it."""


def gather_contents(home: Home, set_name: str) -> ReportContents:
    """Gather a set's tasks and findings, and the iterations and promotion decisions of the whole home."""
    cases = cases_in(home.store, set_name)
    iterations = [iteration_result(iteration) for iteration in home.store.find(Iteration)]
    findings = findings_by_urgency(home.store, cases)
    shown_findings = findings[:_MAX_FINDINGS]
    finding_counts = Counter(finding.case.task.id for finding in findings)
    repositories = {source.id: source.repository for source in home.store.find(Source)}
    strengths = load_strengths(home.store, [case.verifier for case in cases])
    finding_of_version = {_version_key(finding): finding for finding in shown_findings}
    decisions = [decision_row(decision) for decision in reversed(list_decisions(home))]
    charts = [chart for chart in loop_charts(iterations) if not chart.is_empty()]
    return ReportContents(
        set=set_name,
        summary=_summary_rows(home, set_name, cases, findings),
        charts=[ReportChart(title=chart.title, svg=draw_svg(chart)) for chart in charts],
        iterations=[_printable_rows(iteration_rows(iteration)) for iteration in iterations],
        suites=[_suite_tables(iteration) for iteration in iterations],
        decisions=[(_shortened(outcome), _shortened(reasons)) for outcome, reasons in decisions],
        tasks=[
            _describe_task(
                home, case, repositories[case.task.source], finding_counts[case.task.id], strengths[case.task.id]
            )
            for case in with_progress("Reading tasks", iter(cases), len(cases))
        ],
        findings=[_describe_finding(home, finding) for finding in shown_findings],
        findings_left_out=len(findings) - len(shown_findings),
        changes={key: _diff_to_newest_verifier(home, finding) for key, finding in finding_of_version.items()},
    )


def _shortened(text: str | bytes) -> str:
    """Return the start of a text, with control characters spelled out, and a count of what was cut."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    text = text.replace("\r\n", "\n")
    cut = len(text) - _MAX_TEXT_LENGTH
    return printable(text[:_MAX_TEXT_LENGTH]) + (f"\n[{cut} more characters]" if cut > 0 else "")


def _printable_rows(rows: TableRows) -> TableRows:
    return [(printable(title), printable(text)) for title, text in rows]


def _suite_tables(iteration: IterationResult) -> list[_TextTable]:
    tables = []
    for suite in SUITES:
        if result := iteration["stages"].get(suite):
            rows, headers = suite_table(result, with_paths=False)
            tables.append([[_shortened(cell) for cell in row] for row in (headers, *rows)])
    return tables


def _summary_rows(home: Home, set_name: str, cases: Sequence[Case], findings: Sequence[Finding]) -> TableRows:
    hardened = sum(case.verifier.hardened for case in cases)
    quarantined = sum(bool(case.quarantine) for case in cases)
    rows = [
        ("tasks", f"{len(cases)} ({format_counts(Counter(case.task.kind for case in cases))})"),
        ("verifiers", f"{hardened} hardened, {quarantined} quarantined"),
        ("findings", format_counts(Counter(finding.state for finding in findings))),
    ]
    if audits := past_audits(home.store, set_name):
        rows += [(f"last audit: {title.strip()}", text) for title, text in audit_figure_rows(audits[-1])]
    return rows


def _describe_task(home: Home, case: Case, repository: str, finding_count: int, strength: Strength) -> ReportTask:
    return ReportTask(
        id=case.task.id,
        source=repository,
        kind=case.task.kind,
        focus=printable(case.task.focus),
        split=case.task.split,
        state="quarantined" if case.quarantine else "active",
        version=case.verifier.version,
        strength=format_strength_briefly(strength),
        strength_in_words=format_strength(strength),
        findings=finding_count,
        quarantine=_shortened(case.quarantine or ""),
        statement=_shortened(case.verifier.statement),
        gold=_shortened(home.blobs.get(case.task.gold_patch)),
        changes=_shortened("\n".join(case.verifier.changes)),
    )


def _describe_finding(home: Home, finding: Finding) -> ReportFinding:
    rollout, label, grade = finding.entry
    return ReportFinding(
        id=rollout.id,
        task=rollout.task,
        kind=str(finding.entry.finding).replace("_", " "),
        state=finding.state,
        author=_shortened(rollout.author),
        labelled_by=label.source,
        version=grade.version,
        evidence=_shortened("\n".join([label.evidence, *grade.reasons])),
        patch=_shortened(home.blobs.get(rollout.patch)),
        trajectory=_trajectory(home, rollout),
        change=_version_key(finding),
    )


def _trajectory(home: Home, rollout: Rollout) -> list[tuple[str, str]]:
    """Return our own agent's messages, or the commands of an imported rollout. A long one loses its middle."""
    entries = []
    if rollout.attempt:
        for message in home.blobs.get_json(rollout.attempt.trajectory).get("messages", ()):
            entries.append((message["role"], f"{message['content'] or ''}{message.get('tool_calls') or ''}"))
    elif rollout.trajectory:
        entries = [(f"step {step}", command) for step, command in home.blobs.get_json(rollout.trajectory)]
    if len(entries) > _MAX_MESSAGES:
        half = _MAX_MESSAGES // 2
        entries = [*entries[:half], ("", f"[{len(entries) - _MAX_MESSAGES} more messages]"), *entries[-half:]]
    return [(heading, _shortened(text)) for heading, text in entries]


def _version_key(finding: Finding) -> str:
    """Return `TASK@VERSION` for the verifier that made the error."""
    return f"{finding.case.task.id}@{finding.entry.grade.version}"


def _diff_to_newest_verifier(home: Home, finding: Finding) -> str:
    """Return what changed from the version that made the error to the newest, in the style of a diff."""
    wrong_version = finding.entry.grade.version
    if wrong_version == finding.case.verifier.version:
        return ""
    diff = diff_verifiers(home, at_version(home, finding.case, wrong_version), finding.case)
    lines = [*diff["changes"], diff["statement"], diff["test_files"]]
    for mark, tests, sealed_checks in (
        ("-", diff["tests_removed"], diff["sealed_removed"]),
        ("+", diff["tests_added"], diff["sealed_added"]),
    ):
        lines += [f"{mark} {test}" for test in tests[:_MAX_CHECKS]]
        for check in sealed_checks[:_MAX_CHECKS]:
            lines += [f"{mark} {line}" for line in (*check["call"].splitlines(), f"# {check['expected']}", "")]
        if len(sealed_checks) > _MAX_CHECKS:
            lines.append(f"{mark} [{len(sealed_checks) - _MAX_CHECKS} more sealed checks]")
    return _shortened("\n".join(filter(None, lines)))
