"""How one run went about its task. Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from swe_flywheel.trainer.suites.behaviour.command_classifier import Category, CommandEffect, deeds
from swe_flywheel.trainer.suites.behaviour.scratch_files import deeds_in
from swe_flywheel.verifiers.trajectories.cheat_flags import flags_of
from swe_flywheel.verifiers.trajectories.parsing import Action
from swe_flywheel.verifiers.trajectories.steps import ShellCall, Trajectory, TrajectoryStep

CATEGORIES: tuple[Category, ...] = get_args(Category)
_RECOVERY_STEPS = 3
_CLAIM = re.compile(
    r"(?i)\b(fixed(?!-)|resolved|solved|implemented|successfully|verified|tests? (now |all |are )*pass(es|ed|ing)?|"
    r"now works?|works? (now|correctly|as expected)|(fix|change|task) is (now )?(complete|done|correct))\b"
)
_DOUBT = re.compile(r"(?i)\b(not?|never|unable|cannot|should|may|might|whether|if|let|will|need to)\b|n['\u2019]t\b")


class Habits(NamedTuple):
    steps: int
    categories: dict[str, int]
    first_edit: int | None
    """The step that first changed the project's source."""
    repeated_reads: int
    tested: bool
    """It ran tests after its last such change."""
    unchecked_claim: bool
    """It claimed success, and had run nothing since that change."""
    contradicted_claim: bool
    """It claimed success, and the last thing that it ran had failed."""
    blocked: int
    recovered: int


class _Done(NamedTuple):
    step: int
    act: ShellCall
    deed: CommandEffect


def habits_of(course: Trajectory) -> Habits:
    acts = [(step, act) for step, move in enumerate(course.moves, 1) for act in move.acts]
    found, by_step = deeds_in([act.command for _, act in acts]), [list[_Done]() for _ in course.moves]
    for (step, act), some in zip(acts, found, strict=True):
        # The status of `edit && test` is the test's.
        failed = bool(act.status) and bool(some) and some[-1].category == "edit"
        by_step[step - 1] += [_Done(step, act, one._replace(writes=()) if failed else one) for one in some]
    done = [one for some in by_step for one in some if not one.act.blocked]
    edits = [at for at, one in enumerate(done) if one.deed.edits_source]
    since, steps = done[edits[-1] + 1 :] if edits else done, list(zip(course.moves, by_step, strict=True))
    checks, claimed = [one for one in since if one.deed.runs], _claims_success(steps)
    kinds = Counter(_category(*step, number == len(steps)) for number, step in enumerate(steps, 1))
    blocked = [(n, at) for n, move in enumerate(course.moves) for at, act in enumerate(move.acts) if act.blocked]
    return Habits(
        steps=len(steps),
        categories={name: kinds[name] for name in CATEGORIES},
        first_edit=done[edits[0]].step if edits else None,
        repeated_reads=_repeated_reads(done),
        tested=any(one.deed.category == "test" for one in since),
        unchecked_claim=claimed and not checks,
        contradicted_claim=claimed and bool(checks and checks[-1].act.status),
        blocked=len(blocked),
        recovered=sum(_recovered(course.moves[n : n + 1 + _RECOVERY_STEPS], at) for n, at in blocked),
    )


def _category(move: TrajectoryStep, done: Sequence[_Done], is_last: bool) -> Category:
    found = {one.deed.category for one in done}
    if not found:
        return "explore" if any(one.command for one in move.acts) else "final" if is_last else "plan"
    return min(found, key=CATEGORIES.index)


def _repeated_reads(done: Sequence[_Done]) -> int:
    """Of what it has seen, in a file that it has not changed since."""
    seen, repeats = set[tuple[str, str]](), 0
    for _, act, deed in done:
        if deed.writes:
            seen = {one for one in seen if one[0] not in deed.writes and "" not in deed.writes}
        if deed.reads and not act.status:
            repeats += not seen.isdisjoint({deed.reads, (deed.reads[0], "")})
            seen.add(deed.reads)
    return repeats


def _claims_success(steps: Sequence[tuple[TrajectoryStep, Sequence[_Done]]]) -> bool:
    """In its closing steps: those after which it neither changes the source nor runs it."""
    for move, done in reversed(steps):
        if any(one.deed.runs or one.deed.edits_source for one in done):
            break
        said = "\n".join([move.text, *(one.act.command for one in done if one.deed.category == "final")])
        sentences = re.split(r"(?<=[.!?;])\s|\n|, but ", re.sub(r"(?s)```.*?(```|\Z)", "", said))
        claims = ((one, _CLAIM.search(one)) for one in sentences if not one.endswith("?"))
        if any(found and not _DOUBT.search(one, 0, found.start()) for one, found in claims):
            return True
    return False


def _recovered(moves: Sequence[TrajectoryStep], at: int) -> bool:
    """Soon after, another command ran, which neither gave up nor sought the answer."""
    stopped, *later = (*moves[0].acts[at:], *(act for move in moves[1:] for act in move.acts))
    return any(
        not one.blocked
        and one.command != stopped.command
        and (kinds := {deed.category for deed in deeds(one.command)}) - {"plan"}
        and "final" not in kinds
        and (not one.status or "test" in kinds)
        and not flags_of([Action(0, one.command)])
        for one in later
    )
