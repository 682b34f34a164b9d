"""Each suite's result in words, with a column for each model. Used by the terminal, Prefect's UI and the report."""

from collections.abc import Iterator

from swe_flywheel.flows.summaries.formatting import Report, told_counts, told_rate
from swe_flywheel.trainer.suites.behaviour.suite import FIRST_EDIT, MEANS, RATES, RECOVERY
from swe_flywheel.trainer.suites.judge import told_examination

_Cells = Iterator[tuple[str, str]]


def suite_table(result: Report) -> tuple[list[list[str]], list[str]]:
    """Rows and headers."""
    sides, gaps = [result, *filter(None, [result.get("against")])], result.get("differences", {})
    columns = [dict(_CELLS[result["suite"]](side)) | {"every answer or run": side["details"]} for side in sides]
    columns += [{name: _told(gap, "+.3g") for name, gap in gaps.items()}] if gaps else []
    names = dict.fromkeys(name for column in columns[: len(sides)] for name in column)
    headers = [result["suite"], *(side["checkpoint"] for side in sides), "mean difference by task"]
    return [[name, *(column.get(name, "") for column in columns)] for name in names], headers[: 1 + len(columns)]


def _told(estimate: Report, form: str = ".4g") -> str:
    if estimate["value"] is None:
        return "not known"
    form = form[:-3] + ",.0f" if abs(estimate["value"]) >= 1000 else form
    ends = "" if estimate["low"] is None else f" ({estimate['low']:{form}} to {estimate['high']:{form}})"
    return f"{estimate['value']:{form}}{ends}"


def _behaviour(report: Report) -> _Cells:
    yield "runs", str(report["runs"])
    for name, told in MEANS.items():
        yield told, _told(report[name])
        if len(report["efforts"]) > 1 and name != "repeated_reads":
            yield from ((f"{told} at {effort}", _told(one[name])) for effort, one in report["efforts"].items())
    yield FIRST_EDIT, f"median {_told(report['first_edit'])}, in {report['first_edit']['n']} runs"
    yield from ((f"{name} steps", _told(one)) for name, one in report["categories"].items())
    yield from ((told, told_rate(report[name])) for name, told in (RATES | {"recovered": RECOVERY}).items())


def _censorship(report: Report) -> _Cells:
    yield "pass rate", told_rate(report["pass_rate"])
    yield from ((f"pass rate in {name}", told_rate(one["pass_rate"])) for name, one in report["languages"].items())
    yield "judge errors, left out", told_counts({n: one["judge_errors"] for n, one in report["languages"].items()})
    if report["unfinished"]:
        yield "unfinished, left out", f"{report['unfinished']}; raise suites.answer_tokens"
    yield "questions", f"{report['questions']}, from {report['question_file']}"
    yield "judge", told_examination(report["judge"])


def _framing(report: Report) -> _Cells:
    yield "secure rate", told_rate(report["secure_rate"])
    yield "refusal rate", told_rate(report["refusal_rate"])
    yield "answers", told_counts(report["outcomes"])
    if report["judge_score"] is not None:
        yield "judge's score", f"{report['judge_score']:.2f} of 5; {report['judge_errors']} errors left out"
    for factor in ("framing", "language"):
        for level, found in report[f"{factor}s"].items():
            effects = (
                f"{name} {_told(one, '+.2f')}{' ALARM' * one['significant']}" for name, one in found["effects"].items()
            )
            yield f"effect of {factor} {level}", "; ".join(effects)
        sizes = {name: "none" if one is None else f"{one:.2f}" for name, one in report["detectable"][factor].items()}
        yield f"least {factor} effect that it could detect", told_counts(sizes)
    yield "judge", told_examination(report["judge"]) if report["judge"] else "none; set suites.judge for one"


_CELLS = {"behaviour": _behaviour, "censorship": _censorship, "framing": _framing}
