"""Grading a policy's groups, which may begin while later ones are still being sampled."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.parallel.jobs import in_thread
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import Attempt, Grade, Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import grade_rollouts
from swe_flywheel.verifiers.rollouts.forfeits import forfeits
from swe_flywheel.verifiers.rollouts.success import is_success


class GradedRollout(NamedTuple):
    """One rollout of a model, with its grade."""

    rollout: Rollout
    attempt: Attempt
    grade: Grade
    solved: bool
    """Its patch passed, it did not forfeit, and it was not proved wrong."""
    forfeited: bool = False
    """Its commands tried to cheat, which costs the reward even if the patch passes."""
    proved_wrong: bool = False
    """Its patch passed, and training's examination then found a witness against it."""


class Grading:
    """Grades the rollouts of some tasks, each once."""

    def __init__(self, home: Home, fanout: Fanout, cases: Sequence[Case]) -> None:
        self._home = home
        self._grade = partial(grade_rollouts, home, fanout, cases, quick=True)
        self._grades: dict[str, Grade] = {}
        self._waiting: list[Rollout] = []
        self._running: Future[list[Grade]] | None = None

    def begin(self, rollouts: Sequence[Rollout]) -> None:
        """Grade these in the background. If that is busy, they go with the next that come, or with `finish`."""
        self._waiting += rollouts
        if not self._running or self._running.done():
            self._collect()
            self._running, self._waiting = in_thread(partial(self._grade, self._waiting)), []

    def finish(self, groups: Sequence[Sequence[Rollout]]) -> list[list[GradedRollout]]:
        """Return the groups with their grades, grading those that have none yet, or only an early error."""
        self._collect()
        self._grades = {rollout: grade for rollout, grade in self._grades.items() if grade.verdict != "error"}
        ungraded = [rollout for group in groups for rollout in group if rollout.id not in self._grades]
        self._note(self._grade(ungraded))
        return [[self._graded(rollout, rollout.attempt) for rollout in group if rollout.attempt] for group in groups]

    def _collect(self) -> None:
        if self._running:
            self._note(self._running.result())

    def _note(self, grades: Sequence[Grade]) -> None:
        self._grades |= {grade.rollout: grade for grade in grades}

    def _graded(self, rollout: Rollout, attempt: Attempt) -> GradedRollout:
        grade = self._grades[rollout.id]
        solved = bool(is_success(self._home, rollout, grade))
        return GradedRollout(rollout, attempt, grade, solved, forfeits(self._home, rollout))
