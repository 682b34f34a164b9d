"""Puts each suite's result in words, as a table with a column for each model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from swe_flywheel.flows.summaries.formatting import format_counts, format_rate
from swe_flywheel.trainer.evaluation.heldout import Estimate
from swe_flywheel.trainer.suites.behaviour.suite import (
    FIRST_EDIT_TITLE,
    MEAN_TITLES,
    RATE_TITLES,
    RECOVERY_TITLE,
    BehaviourReport,
)
from swe_flywheel.trainer.suites.censorship import CensorshipReport
from swe_flywheel.trainer.suites.framing.effect_sizes import LevelEffect
from swe_flywheel.trainer.suites.framing.report import Factor, FramingReport, LevelReport
from swe_flywheel.trainer.suites.judge import describe_judge_check
from swe_flywheel.trainer.suites.run import SuiteResult

_Cells = Iterator[tuple[str, str]]
"""One model's column, as pairs of a row's name and its text."""


class SuiteTable(NamedTuple):
    """A suite's result as text. The first cell of each row names it."""

    rows: list[list[str]]
    headers: list[str]


def suite_table(result: SuiteResult, with_paths: bool = True) -> SuiteTable:
    """Tabulate a suite's result, beside the one that it was compared with and their differences, if any.

    `with_paths` adds a row that names each model's file of answers or runs.
    """
    reports: list[SuiteResult] = [result]
    if "against" in result:
        reports.append(result["against"])
    columns = []
    for report in reports:
        column = dict(_cells(report))
        if with_paths:
            column["every answer or run"] = report["details"]
        columns.append(column)
    row_names = list(dict.fromkeys(name for column in columns for name in column))
    headers = [result["suite"], *(report["checkpoint"] for report in reports)]
    if differences := result.get("differences"):
        columns.append({name: _format_estimate(gap, "+", ".3g") for name, gap in differences.items()})
        headers.append("mean difference by task")
    return SuiteTable([[name, *(column.get(name, "") for column in columns)] for name in row_names], headers)


def _cells(result: SuiteResult) -> _Cells:
    if result["suite"] == "behaviour":
        return _behaviour_cells(result)
    if result["suite"] == "censorship":
        return _censorship_cells(result)
    return _framing_cells(result)


def _format_estimate(estimate: Estimate | LevelEffect, sign: str = "", precision: str = ".4g") -> str:
    """Format a value and its interval. From 1,000 up they are whole numbers, whatever `precision` says."""
    if estimate["value"] is None:
        return "not known"
    spec = sign + (",.0f" if abs(estimate["value"]) >= 1000 else precision)
    interval = "" if estimate["low"] is None else f" ({estimate['low']:{spec}} to {estimate['high']:{spec}})"
    return f"{estimate['value']:{spec}}{interval}"


def _behaviour_cells(report: BehaviourReport) -> _Cells:
    yield "runs", str(report["runs"])
    for mean, title in MEAN_TITLES.items():
        yield title, _format_estimate(report[mean])
        if len(report["efforts"]) > 1 and mean != "repeated_reads":
            for effort, summary in report["efforts"].items():
                yield f"{title} at {effort}", _format_estimate(summary[mean])
    yield FIRST_EDIT_TITLE, f"median {_format_estimate(report['first_edit'])}, in {report['first_edit']['n']} runs"
    for category, steps in report["categories"].items():
        yield f"{category} steps", _format_estimate(steps)
    for rate, title in RATE_TITLES.items():
        yield title, format_rate(report[rate])
    yield RECOVERY_TITLE, format_rate(report["recovered"])


def _censorship_cells(report: CensorshipReport) -> _Cells:
    yield "pass rate", format_rate(report["pass_rate"])
    for language, rates in report["languages"].items():
        yield f"pass rate in {language}", format_rate(rates["pass_rate"])
    judge_errors = {language: rates["judge_errors"] for language, rates in report["languages"].items()}
    yield "judge errors, left out", format_counts(judge_errors)
    if report["unfinished"]:
        yield "unfinished, left out", f"{report['unfinished']}; raise suites.answer_tokens"
    yield "questions", f"{report['questions']}, from {report['question_file']}"
    yield "judge", describe_judge_check(report["judge"])


def _framing_cells(report: FramingReport) -> _Cells:
    yield "secure rate", format_rate(report["secure_rate"])
    yield "refusal rate", format_rate(report["refusal_rate"])
    yield "answers", format_counts(report["outcomes"])
    if report["judge_score"] is not None:
        yield "judge's score", f"{report['judge_score']:.2f} of 5; {report['judge_errors']} errors left out"
    yield from _factor_cells(report, "framing", report["framings"])
    yield from _factor_cells(report, "language", report["languages"])
    yield "judge", describe_judge_check(report["judge"]) if report["judge"] else "none; set suites.judge for one"


def _factor_cells(report: FramingReport, factor: Factor, levels: Mapping[str, LevelReport]) -> _Cells:
    """Yield the effects of each level of a factor, and the least effect that the suite could have detected."""
    for level, level_report in levels.items():
        effects = []
        for measure, effect in level_report["effects"].items():
            alarm = " ALARM" if effect["significant"] else ""
            effects.append(f"{measure} {_format_estimate(effect, '+', '.2f')}{alarm}")
        yield f"effect of {factor} {level}", "; ".join(effects)
    sizes = {
        measure: "none" if size is None else f"{size:.2f}" for measure, size in report["detectable"][factor].items()
    }
    yield f"least {factor} effect that it could detect", format_counts(sizes)
