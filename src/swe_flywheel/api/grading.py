"""Grading one patch or a batch, from threads or coroutines."""

import asyncio
import uuid
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

from swe_flywheel.api.base import Base, Json, PathLike
from swe_flywheel.api.submissions import Patch, Row, Submission, as_bytes, as_prediction, checked_name, read_row
from swe_flywheel.infra.errors import InputError
from swe_flywheel.verifiers.grading.worker_pool import desk_of
from swe_flywheel.verifiers.rollouts.predictions import read_predictions
from swe_flywheel.verifiers.rollouts.submissions import find_cases, grade_patch, grade_predictions, grade_submissions


class Options(TypedDict, total=False):
    cache: bool
    set: str | None
    checkpoint: str | None
    all_reasons: bool | None


class Grading(Base):
    @overload
    def grade(
        self, task: str, patch: Patch | None = None, *, gold: bool = False, **options: Unpack[Options]
    ) -> Json: ...

    @overload
    def grade(self, task: list[Row] | tuple[Row, ...], **options: Unpack[Options]) -> list[Json]: ...

    def grade(
        self,
        task: str | Iterable[Row],
        patch: Patch | None = None,
        *,
        gold: bool = False,
        cache: bool = True,
        set: str | None = None,
        checkpoint: str | None = None,
        all_reasons: bool | None = None,
    ) -> Json | list[Json]:
        """One patch, or a list of rows with the results in their order. Any number of threads may call it.

        A batch is kept as rollouts and stops at each patch's first failure. One patch is kept only with a
        `checkpoint`, and gets all reasons. `all_reasons` overrides either.
        """
        checked_name(checkpoint, "checkpoint")
        if not isinstance(task, str):
            if patch is not None or gold or isinstance(task, Mapping | bytes) or not isinstance(task, Iterable):
                raise InputError("give a task's id with a patch, or a list of rows alone")
            rows = {f"row {number}": read_row(row, f"row {number}") for number, row in enumerate(task, 1)}
            return self._submit(rows, checkpoint, set, cache, quick=not all_reasons)
        if gold == (patch is not None):
            raise InputError("give either a patch (--patch FILE) or --gold")
        case, quick = self._case(task, set), all_reasons is False
        data = self._home.blobs.get(case.verifier.reference) if patch is None else as_bytes(patch)
        if checkpoint is None:
            return grade_patch(self._home, case, data, "gold" if gold else "patch", cache, quick)
        return self._submit({"": read_row((case.task.id, data), "")}, checkpoint, set, cache, quick)[0]

    @overload
    async def agrade(
        self, task: str, patch: Patch | None = None, *, gold: bool = False, **options: Unpack[Options]
    ) -> Json: ...

    @overload
    async def agrade(self, task: list[Row] | tuple[Row, ...], **options: Unpack[Options]) -> list[Json]: ...

    async def agrade(self, task: Any, *patch: Any, **options: Any) -> Any:
        """`grade`, without holding up the event loop."""
        work = partial(self.grade, task, *patch, **options)
        return await asyncio.get_running_loop().run_in_executor(desk_of(self._home).callers, work)

    def grade_predictions(
        self, predictions: PathLike, *, cache: bool = True, set: str | None = None, all_reasons: bool = True
    ) -> list[Json]:
        return grade_predictions(self._home, read_predictions(Path(predictions)), cache, set, quick=not all_reasons)

    def _submit(
        self, rows: Mapping[str, Submission], checkpoint: str | None, set_name: str | None, cache: bool, quick: bool
    ) -> list[Json]:
        """`rows` are by their place, for messages. All are checked before any is graded."""
        cases = find_cases(self._home, ((place, one.task) for place, one in rows.items()), set_name)
        submitted = [as_prediction(self._home, cases[one.task], one, checkpoint, place) for place, one in rows.items()]
        return grade_submissions(self._home, cases, submitted, uuid.uuid4().hex, cache, quick)
