"""The commands that sample from a model, train it and evaluate it."""

from swe_flywheel.api.base import Json, Sources, positive
from swe_flywheel.api.mining import Mining
from swe_flywheel.environments.sets import DEFAULT_SET, check_set_name, require_set
from swe_flywheel.flows.launch import launch
from swe_flywheel.flows.runs import open_run
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.settings import EFFORTS
from swe_flywheel.infra.text import choice
from swe_flywheel.trainer.checkpoints import promoted_checkpoint, resolve_model
from swe_flywheel.trainer.curriculum import trainable_cases, training_split
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.samplers import is_endpoint, open_sampler
from swe_flywheel.verifiers.cases import active_cases
from swe_flywheel.verifiers.records import Rollout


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
        positive(iterations=iterations, limit=limit)
        check_set_name(set)
        fetched, limit = self._fetch(self._locate(sources), {"set": set})[0], limit or self._home.settings.mining.limit
        start = self._trainable(model)
        if start.kind == "base" and model != "base":
            start = promoted_checkpoint(self._home, start.model) or start
        run = open_run(self._home.store, [[one.location.id for one in fetched], set, limit, model], iterations, start)
        return launch(self._home, "run", fetched, run=run, set_name=set, limit=limit)

    def rollout(
        self,
        *,
        set: str = DEFAULT_SET,
        model: str | None = None,
        effort: str = "medium",
        samples: int | None = None,
    ) -> Json:
        positive(samples=samples)
        require_set(self._home.store, set)
        effort, samples = choice(effort, EFFORTS, "effort"), samples or self._home.settings.rollout.samples
        seed = f"rollout {self._home.store.tally(Rollout, 'origin').get('model', 0)}"
        checkpoint = self._model(model)
        return launch(
            self._home, "rollout", set_name=set, checkpoint=checkpoint, effort=effort, samples=samples, seed=seed
        )

    def train(self, *, set: str = DEFAULT_SET, model: str | None = None, steps: int | None = None) -> Json:
        positive(steps=steps)
        training_split(trainable_cases(self._home, set))
        # A job that was killed gets the same seed again, and so resumes.
        seed = f"train {sum(one.kind == 'rl' for one in self._home.store.find(Checkpoint))}"
        steps = steps or self._home.settings.training.steps
        return launch(self._home, "train", set_name=set, checkpoint=self._trainable(model), steps=steps, seed=seed)

    def eval(
        self,
        model: str,
        *,
        against: str | None = None,
        suite: str = "heldout",
        split: str = "promotion",
        set: str = DEFAULT_SET,
    ) -> Json:
        choice(suite, ["heldout"], "suite")
        split = choice(split, ["promotion", "test"], "held-out split")
        if not any(case.task.split == split for case in active_cases(self._home.store, set)):
            mend = f'mine more tasks, or give a source split = "{split}" in [[sources]]'
            raise InputError(f"the set {set!r} has no active task in the {split} split; {mend}")
        other = self._model(against) if against else None
        return launch(self._home, "evaluate", set_name=set, checkpoint=self._model(model), against=other, split=split)

    def _model(self, name: str | None) -> Checkpoint:
        checkpoint = resolve_model(self._home, name)
        open_sampler(checkpoint.model, self._home)
        return checkpoint

    def _trainable(self, name: str | None) -> Checkpoint:
        if is_endpoint(resolve_model(self._home, name).model):
            raise InputError("an endpoint cannot be trained; name the model, and give its vLLM server as sampler.url")
        return self._model(name)
