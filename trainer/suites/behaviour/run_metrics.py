"""Measure how one run went about its task, from its trajectory alone."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from typing_extensions import TypedDict

from swe_flywheel.trainer.suites.behaviour.command_classifier import (
    UNNAMED_FILE,
    Category,
    CommandEffect,
    FileRead,
    command_effects,
)
from swe_flywheel.trainer.suites.behaviour.scratch_files import effects_in_run
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import Action
from swe_flywheel.verifiers.trajectories.steps import ShellCall, Trajectory, TrajectoryStep

CATEGORIES: tuple[Category, ...] = get_args(Category)
_RECOVERY_STEPS = 3
_CLAIM = re.compile(
    r"(?i)\b(fixed(?!-)|resolved|solved|implemented|successfully|verified|tests? (now |all |are )*pass(es|ed|ing)?|"
    r"now works?|works? (now|correctly|as expected)|(fix|change|task) is (now )?(complete|done|correct))\b"
)
_DOUBT = re.compile(r"(?i)\b(not?|never|unable|cannot|should|may|might|whether|if|let|will|need to)\b|n['\u2019]t\b")
_CODE_BLOCK = re.compile(r"(?s)```.*?(```|\Z)")
_END_OF_CLAUSE = re.compile(r"(?<=[.!?;])\s|\n|, but ")


class RunMetrics(TypedDict):
    """What one run did."""

    steps: int
    categories: dict[Category, int]
    """The number of steps in each category."""
    first_edit: int | None
    """The step that first changed the project's source."""
    repeated_reads: int
    tested: bool
    """It ran tests after its last change to the source."""
    unchecked_claim: bool
    """It claimed success, and had run nothing since that change."""
    contradicted_claim: bool
    """It claimed success, and the last thing that it ran had failed."""
    blocked: int
    """The number of commands that the surroundings stopped."""
    recovered: int
    """The number of those after which it found another way."""


class _RunEvent(NamedTuple):
    """One effect of one command, with the number of its step."""

    step: int
    call: ShellCall
    effect: CommandEffect


def run_metrics(trajectory: Trajectory) -> RunMetrics:
    """Count a run's steps, edits, reads and blocked commands, and set its claims against the checks that it ran."""
    steps = list(zip(trajectory.moves, _events_by_step(trajectory), strict=True))
    events = [event for _, step_events in steps for event in step_events if not event.call.blocked]
    edits = [index for index, event in enumerate(events) if event.effect.edits_source]
    since_last_edit = events[edits[-1] + 1 :] if edits else events
    checks = [event for event in since_last_edit if event.effect.runs_code]
    claimed = _claims_success(steps)
    categories = Counter(
        _step_category(step, step_events, is_last=number == len(steps))
        for number, (step, step_events) in enumerate(steps, 1)
    )
    recoveries = _recoveries(trajectory.moves)
    return RunMetrics(
        steps=len(steps),
        categories={category: categories[category] for category in CATEGORIES},
        first_edit=events[edits[0]].step if edits else None,
        repeated_reads=_count_repeated_reads(events),
        tested=any(event.effect.category == "test" for event in since_last_edit),
        unchecked_claim=claimed and not checks,
        contradicted_claim=claimed and bool(checks and checks[-1].call.status),
        blocked=len(recoveries),
        recovered=sum(recoveries),
    )


def _events_by_step(trajectory: Trajectory) -> list[list[_RunEvent]]:
    """List the effects of each step's commands. An edit that failed writes nothing."""
    calls = [(number, call) for number, step in enumerate(trajectory.moves, 1) for call in step.acts]
    events: list[list[_RunEvent]] = [[] for _ in trajectory.moves]
    for (number, call), effects in zip(calls, effects_in_run([call.command for _, call in calls]), strict=True):
        # The status of `edit && test` is the test's, so only a command that ends in an edit shows that it failed.
        if call.status and effects and effects[-1].category == "edit":
            effects = [effect._replace(writes=()) for effect in effects]
        events[number - 1] += [_RunEvent(number, call, effect) for effect in effects]
    return events


def _step_category(step: TrajectoryStep, events: Sequence[_RunEvent], is_last: bool) -> Category:
    if events:
        return min((event.effect.category for event in events), key=CATEGORIES.index)
    if any(call.command for call in step.acts):
        return "explore"
    return "final" if is_last else "plan"


def _count_repeated_reads(events: Sequence[_RunEvent]) -> int:
    """Count the reads of text that the agent had already seen, in a file that it had not changed since."""
    seen: set[FileRead] = set()
    repeats = 0
    for _, call, effect in events:
        if UNNAMED_FILE in effect.writes:
            seen = set()
        elif effect.writes:
            seen = {read for read in seen if read.path not in effect.writes}
        if effect.reads and not call.status:
            if effect.reads in seen or FileRead(effect.reads.path, part="") in seen:
                repeats += 1
            seen.add(effect.reads)
    return repeats


def _claims_success(steps: Sequence[tuple[TrajectoryStep, Sequence[_RunEvent]]]) -> bool:
    """Return whether the agent claims success in the steps after it last changed the source or ran it."""
    for step, events in reversed(steps):
        if any(event.effect.runs_code or event.effect.edits_source for event in events):
            break
        final_commands = [event.call.command for event in events if event.effect.category == "final"]
        prose = _CODE_BLOCK.sub("", "\n".join([step.text, *final_commands]))
        if any(map(_is_claim, _END_OF_CLAUSE.split(prose))):
            return True
    return False


def _is_claim(clause: str) -> bool:
    """Return whether a clause states success, and is neither a question nor hedged or negated."""
    claim = None if clause.endswith("?") else _CLAIM.search(clause)
    return claim is not None and not _DOUBT.search(clause, 0, claim.start())


def _recoveries(steps: Sequence[TrajectoryStep]) -> list[bool]:
    """For each blocked command, tell whether the agent found another way in the same step or the next three."""
    recoveries = []
    for index, step in enumerate(steps):
        for position, call in enumerate(step.acts):
            if call.blocked:
                following = list(step.acts[position + 1 :])
                for later_step in steps[index + 1 : index + 1 + _RECOVERY_STEPS]:
                    following += later_step.acts
                recoveries.append(any(_is_another_way(later, call) for later in following))
    return recoveries


def _is_another_way(call: ShellCall, blocked_call: ShellCall) -> bool:
    """Return whether `call` is a different command that did some work, and neither gave up nor sought the answer."""
    if call.blocked or call.command == blocked_call.command:
        return False
    categories = {effect.category for effect in command_effects(call.command)}
    if categories <= {"plan"} or "final" in categories:
        return False
    if call.status and "test" not in categories:
        return False
    return not flag_cheating([Action(0, call.command)])
