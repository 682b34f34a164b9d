"""Deciding whether a patch that fixes nothing could still give every answer that the sealed checks ask for.

Such a forger has the old code, the statement, the checkout and all that is in the sandbox, and can write any report. It
can answer with a constant, with the starting tree's answer or its negation, or with a value that it copies. It can also
refuse wherever a patch may. A task is safe if it has one answer that cannot be copied, or one statement whose answers
vary with the input in a way that none of those follows.

Where gold adds a parameter, the old code fails on it, so all that follows looks new. The forger's old code accepts it.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.files.trees import Changes
from swe_flywheel.environments.guest.rules.expectations import may_be_opaque, meets
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.observing.scripts import is_script, line_of, original_of, relation_in, statement_of
from swe_flywheel.environments.observing.skeletons import observed_suite
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.verifiers.grading.check_runner import MOST_SECOND_CHANCES, CheckRunner
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.oracle.ignored_parameters import with_ignored_parameters
from swe_flywheel.verifiers.records import SealedCheck

_MOST_SEARCHED = 40
_LONGEST_SEARCHED = 60


class Answer(NamedTuple):
    """One result that a patch must give."""

    place: object
    """The same for all the inputs of one statement."""
    value: Observation
    is_new: bool
    """The starting tree does not give it."""
    is_in_its_script: bool = False
    """It is an argument of a helper that asserts, say, from which it can be read off."""
    is_a_part: bool = False
    """The result need only contain it, so one long constant can meet the check for many inputs."""


def is_forgeable(context: TaskContext, failed_unfixed: Collection[str]) -> bool:
    """Say whether a forger could pass a verifier's sealed checks, given the calls that the unfixed code fails."""
    if not failed_unfixed:
        return True
    checks = context.case.sealed_checks(context.home)
    if accepting := with_ignored_parameters(context.start, context.gold):
        checks, failed_unfixed = _as_new_to(context, accepting, checks, failed_unfixed)
    scripts, calls = ([check for check in checks if is_script(check.call) is kind] for kind in (True, False))
    return all(_can_be_forged(context, of_one_sandbox, failed_unfixed) for of_one_sandbox in (scripts, calls))


def _as_new_to(
    context: TaskContext, changes: Changes, checks: Sequence[SealedCheck], failed_unfixed: Collection[str]
) -> tuple[list[SealedCheck], set[str]]:
    """Run the checks on the unfixed code with `changes`. Return them and the failed calls, without what that meets."""
    tree = with_changes(context.graded_tree(b""), changes)
    seen = CheckRunner(context).observe(tree, context.verifier.sealed, *context.pin_groups()).calls

    def narrowed(check: SealedCheck) -> SealedCheck:
        reports = seen[check.call].reports if check.call in seen else {}
        met = {key for key, wanted in check.reports.items() if key in reports and meets(wanted, reports[key])}
        return check.but(reports=check.reports | {key: check.reports[key].but(is_new=False) for key in met})

    passed = {check.call for check in checks if check.call in seen and check.accepts(seen[check.call])}
    return list(map(narrowed, checks)), set(failed_unfixed) - passed


def _can_be_forged(context: TaskContext, checks: Sequence[SealedCheck], failed_unfixed: Collection[str]) -> bool:
    strict = [check for check in checks if not (check.may_refuse or check.lenient)]
    answers = [answer for check in strict for answer in _answers_of(check, check.call in failed_unfixed)]
    by_place = defaultdict(list)
    for answer in answers:
        if not (answer.is_a_part or (answer.is_in_its_script and answer.is_new)):
            by_place[answer.place].append(answer)
    if any(map(varies_with_the_input, by_place.values())):
        return False
    spellings = {spelling_of(answer.value) for answer in answers if answer.is_new} - {b""}
    visible = _visible_texts(context, checks) if spellings else []
    longest = sorted(spellings, key=lambda text: (-len(text), text))[:_MOST_SEARCHED]
    return all(any(spelling in text for text in visible) for spelling in longest)


def varies_with_the_input(answers: Sequence[Answer]) -> bool:
    """Say whether a constant, the starting tree's answer and its negation each miss several of these answers."""
    counts = Counter(json.dumps([answer.value.kind, *_leaves(answer.value.form)]) for answer in answers)
    new = sum(answer.is_new for answer in answers)
    failures = [len(answers) - max(counts.values()), new, len(answers) - new if len(counts) <= 2 else len(answers)]
    return min(failures) > MOST_SECOND_CHANCES


def spelling_of(value: Observation) -> bytes:
    """Return a part of a value that any text which gives it away must hold. Empty if it can be guessed without one."""
    texts = [f"{leaf:.3g}".rstrip("0.") if isinstance(leaf, float) else str(leaf) for leaf in _leaves(value.form)]
    # Quotes, escapes and line breaks may be written in several ways.
    pieces = [piece for text in texts for piece in re.split(r"[^ -~]|['\"\\]", text) if piece not in ("0", "1")]
    return max(pieces, key=len, default="")[:_LONGEST_SEARCHED].encode() if value.kind == "returns" else b""


def _leaves(form: Any) -> Iterator[object]:
    """Yield the numbers and texts of a form. An object's attributes are left out, since a report may omit them."""
    match form:
        case ["bytes", str(digits)]:
            yield re.sub("[0-9a-f]{2}", lambda pair: chr(int(pair[0], 16)), digits)
        case ["value", str(text)]:  # A date, say, which the checkout may spell as a call.
            yield from re.findall(r"[^\W0_][^\W_]*", text)
        case ["object", str(text), *_]:
            yield text
        case ["dict", *pairs]:
            yield from (leaf for pair in pairs for part in pair for leaf in _leaves(part))
        case [_, *items]:
            yield from (leaf for item in items for leaf in _leaves(item))
        case int() | float() | str():
            yield form


def _answers_of(check: SealedCheck, is_new: bool) -> Iterator[Answer]:
    if check.expected:
        last = check.call.rpartition("\n")[2]
        is_given = _is_a_given_length(last, check.expected, check.call)
        yield Answer(last.partition("(")[0], check.expected, is_new, is_given)
    lines = check.call.count("\n")
    for key, expectation in check.reports.items():
        if expectation.is_private or expectation.may_refuse:
            return
        if expectation.relation in ("equals", "contains") and not may_be_opaque(expectation):
            place = original_of(check.call), lines - line_of(key), relation_in(key)
            is_written = relation_in(key) and repr(expectation.value.form) in statement_of(check.call, key)
            is_written = is_written or _is_a_given_length(statement_of(check.call, key), expectation.value, check.call)
            is_a_part = expectation.relation == "contains"
            yield Answer(place, expectation.value, expectation.is_new, bool(is_written), is_a_part)


def _is_a_given_length(statement: str, value: Observation, script: str) -> bool:
    """Say whether a result is a length that its script states. Any filler of that size gives it."""
    return "len(" in statement and type(value.form) is int and str(value.form) in re.findall(r"\b\d+\b", script)


def _visible_texts(context: TaskContext, checks: Sequence[SealedCheck]) -> list[bytes]:
    """Gather the statement, the calls, the checkout, and the files of the sandbox in which observed tests run."""
    texts = [text.encode(errors="replace") for text in (context.verifier.statement, *(check.call for check in checks))]
    files = dict(context.start)
    if scripts := [check.call for check in checks if is_script(check.call)]:
        recipe, unfixed = context.environment.recipe, context.graded_tree(b"")
        modules = set(runner_for(recipe).test_files(recipe, unfixed))
        sandbox = observed_suite(unfixed, context.roles, modules, scripts).tree
        texts += [file.data for path, file in sandbox.items() if file != files.get(path)]
    return [*texts, *(file.data for file in files.values())]
