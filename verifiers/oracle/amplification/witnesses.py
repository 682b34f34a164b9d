"""Turning an observed test that a patch fails into evidence that a person can read and run again."""

from collections.abc import Mapping, Sequence

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.expectations import first_unmet, is_like
from swe_flywheel.environments.observing.scripts import line_of
from swe_flywheel.verifiers.failures import calls_not_met
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.inputs import Input
from swe_flywheel.verifiers.records import Doubt, Expectation, Judgement, SealedCheck

_MOST_CONFIRMED = 3


def confirm_witness(
    context: TaskContext, candidate: Tree, failed: Sequence[SealedCheck], results: Mapping[str, Observation]
) -> Judgement | None:
    """Run the clearest failed checks again without the others, on the patch and on gold. None unless one holds."""
    clearest = sorted(failed, key=lambda check: (check.may_refuse, results[check.call].kind != "reports"))[
        :_MOST_CONFIRMED
    ]
    observer, scripts = context.observer(), [check.call for check in clearest]
    again = observer.observe(candidate, scripts).calls
    standing = [check for check in clearest if check.call in again and not check.accepts(again[check.call])]
    failed_by_gold = calls_not_met(standing, observer.observe(context.gold, [check.call for check in standing]))
    for check in standing:
        if check.call not in failed_by_gold:
            return Judgement(label="wrong", source="oracle", evidence=explain(check, again[check.call]), witness=check)
    return None


def open_difference(drawn: Input, result: Observation) -> Doubt | None:
    """Describe the first report that gold changes, that nothing requires, and in which a patch differs from gold."""
    for key, gold in drawn.gold.reports.items():
        is_open = not (drawn.check and key in drawn.check.reports) or drawn.check.reports[key].may_refuse
        if (
            is_open
            and gold.plain
            and gold.deliberate
            and key in result.reports
            and not is_like(gold, result.reports[key])
        ):
            expectation = Expectation(relation="equals", value=gold, evidence="labelled")
            on_start = f"; the starting tree {drawn.start.describe_report(key)}" if drawn.start else ""
            comment = f"the patch {result.describe_report(key)}; gold {gold.describe()}{on_start}"
            witness = SealedCheck(call=drawn.call, expected=None, reports={key: expectation})
            return Doubt(kind="differs from gold", evidence=_up_to(drawn.call, key, comment), witness=witness)
    return None


def explain(check: SealedCheck, result: Observation) -> str:
    """Quote a failed check as far as the statement that went wrong, with what the patch and gold do there."""
    key = first_unmet(check, result) if result.kind == "reports" else None
    if key is None:
        return f"it does not finish:\n{check.call}\n# the patch {result.describe()}"
    expectation = check.reports[key]
    fault = "the fix is incomplete" if expectation.is_new else "a regression"
    comment = f"the patch {result.describe_report(key)}; gold {expectation.describe()}"
    return f"{fault}:\n{_up_to(check.call, key, comment)}"


def _up_to(script: str, key: str, comment: str) -> str:
    """Quote a script as far as the statement that made a report, with that statement's block, and add a comment."""
    lines = script.split("\n")
    end = line_of(key)
    while end < len(lines) and _indent(lines[end]) > _indent(lines[line_of(key) - 1]):
        end += 1
    return "\n".join([*lines[:end], f"# {comment}"])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
