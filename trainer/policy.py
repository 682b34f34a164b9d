"""A loaded model, and the groups of rollouts that it samples."""

import importlib.util
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from swe_flywheel.environments.patches import apply_patch
from swe_flywheel.environments.roles import Roles
from swe_flywheel.environments.trees import changes_between
from swe_flywheel.environments.workspaces import gold_tree, starting_tree
from swe_flywheel.infra.errors import FlywheelError, InputError, SandboxError
from swe_flywheel.infra.fanout import Fanout, with_progress
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings import Effort, Hint
from swe_flywheel.infra.text import one_line
from swe_flywheel.trainer.agent import CAPABLE_PARAMETERS, Agent, Messages, token_budget
from swe_flywheel.trainer.checkpoints import adapter_folder
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rewards import rollout_cost
from swe_flywheel.trainer.tokens import Completion, Request, Sampler
from swe_flywheel.verifiers.cases import Case
from swe_flywheel.verifiers.records import Attempt, Grade, Rollout
from swe_flywheel.verifiers.rollouts import grade_rollouts

_TOLERATED_ERRORS = 0.25


class Order(NamedTuple):
    """One group: one task at one effort."""

    case: Case
    effort: Effort
    samples: int
    seed: str
    """The same seed gives two checkpoints the same random numbers, which pairs their rollouts."""


class Graded(NamedTuple):
    rollout: Rollout
    attempt: Attempt
    grade: Grade

    @property
    def solved(self) -> bool:
        return self.grade.verdict == "pass"


class _Plan(NamedTuple):
    order: Order
    agent: Agent
    messages: Messages
    request: Request
    group: str


def require_training_packages() -> None:
    if missing := [name for name in ("torch", "transformers", "peft") if importlib.util.find_spec(name) is None]:
        raise FlywheelError(f"this needs {', '.join(missing)}; install the train extra: pip install '.[train]'")


@lru_cache(maxsize=1)
def open_sampler(model: str) -> Sampler:
    require_training_packages()
    os.environ.update(NO_TELEMETRY)
    # Threads that spin while they wait halve the speed once anything else wants a core. The job inherits this.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    say(f"Loading {model}")
    from swe_flywheel.trainer.sampler import TransformersSampler

    try:
        return TransformersSampler(model)
    except (OSError, ValueError) as error:
        cause = one_line(str(error), 200)
        if getattr(error, "errno", None) or "connect" in cause.lower():
            raise FlywheelError(
                f"cannot fetch the model {model!r} ({cause}); check the network and the disk"
            ) from error
        raise InputError(
            f"cannot load the model {model!r} ({cause}); give a checkpoint id, a folder or a hub name"
        ) from error


def _report_errors(grades: Sequence[Grade]) -> None:
    """A few errors are left out of rewards and rates. Many mean that the sandbox is down."""
    if errors := [grade for grade in grades if grade.verdict == "error"]:
        message = f"{len(errors)} of {len(grades)} rollouts could not be graded: {errors[0].reasons[0]}"
        if len(errors) > _TOLERATED_ERRORS * len(grades):
            raise SandboxError(message)
        say(message)


class Policy:
    def __init__(self, home: Home, checkpoint: Checkpoint) -> None:
        self._home, self.sampler = home, open_sampler(checkpoint.model)
        home.store.add(checkpoint)
        wanted = home.settings.model.hint
        small = self.sampler.parameters < CAPABLE_PARAMETERS
        self.hint: Hint = wanted if wanted != "auto" else "line" if small else "none"
        self._context = min(home.settings.model.context_tokens, self.sampler.context_tokens)
        self.follow(checkpoint.id, adapter_folder(home, checkpoint))

    def follow(self, version: str, adapter: Path | None) -> None:
        """Sample from other weights. Rollouts are stamped with `version`."""
        self._version, self._adapter = version, adapter

    def agent(self, case: Case) -> Agent:
        start, gold = starting_tree(self._home, case.task), gold_tree(self._home, case.task)
        overlays, roles = case.task.overlays, Roles(case.environment.recipe)
        reference = apply_patch(start, self._home.blobs.get(case.task.gold_patch)) if overlays else start
        asked = {path for overlay in overlays if overlay.name == "changelog" for path in overlay.paths}
        extras = {p: f for p, f in changes_between(start, reference).items() if f and (p in asked or roles.is_test(p))}
        # The line hint shows the symptom in place of the statement, so the requirements go with it.
        symptom = "\n".join([case.verifier.symptom, *(overlay.requirement for overlay in overlays)])
        return Agent(start, gold, case.verifier.statement, symptom, self.hint, self._context, extras)

    def roll_out(self, fanout: Fanout, orders: Sequence[Order], title: str) -> list[list[Graded]]:
        """A graded group for each order. Groups that are already stored are not sampled again."""
        store, plans = self._home.store, list(map(self._plan, orders))
        due = [plan for plan in plans if not store.find(Rollout, group=plan.group)]
        due.sort(key=lambda plan: len(plan.request.prompt))
        self.sampler.load(self._adapter)  # Policies on one model share a sampler.
        possible = [plan.request for plan in due if plan.request.budget > 0]
        sampled = self.sampler.sample(possible, self._home.settings.model.temperature)
        for plan in with_progress(title, iter(due), len(due)):
            # A prompt that fills the context leaves no reply. That is the policy's failure, not our error.
            silence = [Completion([], [], "", 0.0)] * plan.order.samples
            store.add(*self._rollouts(plan, next(sampled) if plan.request.budget > 0 else silence))
        groups = [store.find(Rollout, group=plan.group) for plan in plans]
        rollouts = [rollout for group in groups for rollout in group]
        grades = grade_rollouts(self._home, fanout, (order.case for order in orders), rollouts, quick=True)
        _report_errors(grades)
        in_turn = iter(grades)
        graded = [[(rollout, next(in_turn)) for rollout in group] for group in groups]
        return [[Graded(one, one.attempt, grade) for one, grade in group if one.attempt] for group in graded]

    def _plan(self, order: Order) -> _Plan:
        settings, agent, task = self._home.settings, self.agent(order.case), order.case.task.id
        messages = agent.messages(order.effort)
        prompt = self.sampler.encode_prompt(messages)
        seeds = [stable_seed(order.seed, task, order.effort, sample) for sample in range(order.samples)]
        request = Request(prompt, seeds, min(token_budget(self.hint, order.effort), self._context - len(prompt)))
        group = stable_id(self._version, task, vars(request), settings.model.temperature, settings.cost.model_dump())
        return _Plan(order, agent, messages, request, group)

    def _rollouts(self, plan: _Plan, completions: list[Completion]) -> list[Rollout]:
        patches = {text: self._home.blobs.put(plan.agent.patch(text)) for text in {one.text for one in completions}}
        return [
            Rollout(
                id=stable_id(plan.group, index),
                task=plan.order.case.task.id,
                patch=patches[completion.text],
                origin="model",
                author=self._version,
                statement_version=plan.order.case.verifier.version,
                group=plan.group,
                attempt=self._attempt(plan, completion),
            )
            for index, completion in enumerate(completions)
        ]

    def _attempt(self, plan: _Plan, completion: Completion) -> Attempt:
        prompt = plan.request.prompt
        return Attempt(
            checkpoint=self._version,
            effort=plan.order.effort,
            hint=self.hint,
            cost=rollout_cost(self._home.settings.cost, len(prompt), len(completion.tokens), completion.seconds),
            trajectory=self._home.blobs.put_json({"messages": plan.messages, "prompt": prompt, **vars(completion)}),
        )
