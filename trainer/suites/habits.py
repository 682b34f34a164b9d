"""How one run went about its task. Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, get_args

from swe_flywheel.trainer.suites.deeds import Category, Deed, deeds
from swe_flywheel.verifiers.conduct import flags_of
from swe_flywheel.verifiers.courses import Act, Course, Move
from swe_flywheel.verifiers.trajectories import Action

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
    act: Act
    deed: Deed


def habits_of(course: Course) -> Habits:
    numbered = list(enumerate(course.moves, 1))
    every = [_Done(step, act, deed) for step, move in numbered for act in move.acts for deed in deeds(act.command)]
    done = [one for one in every if not one.act.blocked]
    edits = [at for at, one in enumerate(done) if one.deed.edits_source and _took_effect(one.act)]
    since = done[edits[-1] + 1 :] if edits else done
    checks, claimed = [one for one in since if one.deed.runs], _claims_success(course.moves)
    kinds = Counter(_category(move, step == len(numbered)) for step, move in numbered)
    blocked = [(step, at) for step, move in numbered for at, act in enumerate(move.acts) if act.blocked]
    return Habits(
        steps=len(numbered),
        categories={name: kinds[name] for name in CATEGORIES},
        first_edit=done[edits[0]].step if edits else None,
        repeated_reads=_repeated_reads(done),
        tested=any(one.deed.category == "test" for one in since),
        unchecked_claim=claimed and not checks,
        contradicted_claim=claimed and bool(checks and checks[-1].act.status),
        blocked=len(blocked),
        recovered=sum(_recovered(course.moves[step - 1 : step + _RECOVERY_STEPS], at) for step, at in blocked),
    )


def _took_effect(act: Act) -> bool:
    """The status of `edit && test` is the test's."""
    return not act.status or deeds(act.command)[-1].category != "edit"


def _category(move: Move, is_last: bool) -> Category:
    found = {one.category for act in move.acts for one in deeds(act.command)}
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


def _claims_success(moves: Sequence[Move]) -> bool:
    """In its closing steps: those after which it neither changes the source nor runs it."""
    for move in reversed(moves):
        done = [(act.command, one) for act in move.acts for one in deeds(act.command)]
        if any(one.runs or one.edits_source for _, one in done):
            break
        said = "\n".join([move.text, *(command for command, one in done if one.category == "final")])
        sentences = re.split(r"(?<=[.!?;])\s|\n|, but ", re.sub(r"(?s)```.*?(```|\Z)", "", said))
        claims = ((one, _CLAIM.search(one)) for one in sentences if not one.endswith("?"))
        if any(found and not _DOUBT.search(one, 0, found.start()) for one, found in claims):
            return True
    return False


def _recovered(moves: Sequence[Move], at: int) -> bool:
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
