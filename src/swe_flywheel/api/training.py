"""The commands that sample from a model, train it and evaluate it."""

from pathlib import Path

from swe_flywheel.api.base import Json, PathLike, Sources
from swe_flywheel.api.mining import Mining
from swe_flywheel.environments.sets.membership import DEFAULT_SET
from swe_flywheel.flows import commands
from swe_flywheel.trainer.checkpoints import manual_promotion as decisions
from swe_flywheel.trainer.checkpoints import registry as checkpoints
from swe_flywheel.trainer.checkpoints.export import export_checkpoint


class Training(Mining):
    def run(
        self,
        sources: Sources = (),
        *,
        iterations: int = 1,
        model: str | None = None,
        limit: int | None = None,
        set: str = DEFAULT_SET,
    ) -> Json:
        return commands.run(self._home, sources, iterations, model, limit, set)

    def rollout(
        self,
        *,
        set: str = DEFAULT_SET,
        model: str | None = None,
        effort: str = "medium",
        samples: int | None = None,
    ) -> Json:
        return commands.rollout(self._home, set, model, effort, samples)

    def train(
        self, *, set: str = DEFAULT_SET, model: str | None = None, steps: int | None = None, as_is: bool = False
    ) -> Json:
        return commands.train(self._home, set, model, steps, as_is)

    def eval(
        self,
        model: str,
        *,
        against: str | None = None,
        suite: str = "heldout",
        split: str = "promotion",
        set: str = DEFAULT_SET,
    ) -> Json:
        return commands.evaluate(self._home, model, against, suite, split, set)

    def checkpoints_list(self) -> list[Json]:
        return checkpoints.list_checkpoints(self._home)

    def checkpoints_export(self, checkpoint: str, out: PathLike, *, precision: str | None = None) -> Json:
        return export_checkpoint(self._home, checkpoint, Path(out).expanduser().absolute(), precision)

    def checkpoints_promote(self, checkpoint: str, *, note: str = "") -> Json:
        return decisions.promote(self._home, checkpoint, note)

    def checkpoints_rollback(self, *, note: str = "") -> Json:
        return decisions.roll_back(self._home, note)

    def checkpoints_decisions(self) -> list[Json]:
        return decisions.list_decisions(self._home)
