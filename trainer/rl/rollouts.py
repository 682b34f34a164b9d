"""The `Policy`, which samples groups of rollouts from a checkpoint, stores them and has them graded."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.training import SHELL_AGENTS, AgentKind, Effort, Hint
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt
from swe_flywheel.trainer.agents.episode import Agent, PromptAndBudget
from swe_flywheel.trainer.agents.factory import choose_setup, make_agent, make_edit_prompt
from swe_flywheel.trainer.agents.runner import EpisodeRunner
from swe_flywheel.trainer.agents.transcript import Transcript
from swe_flywheel.trainer.checkpoints.drafts import find_draft
from swe_flywheel.trainer.checkpoints.registry import weights_folder
from swe_flywheel.trainer.job_folder import DRAFT, SamplingMetrics
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.grading import GradedRollout, Grading
from swe_flywheel.trainer.rl.rewards import rollout_cost
from swe_flywheel.trainer.sampling.factory import is_endpoint, open_sampler
from swe_flywheel.trainer.sampling.protocol import SpeculatingSampler
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.intervals import Rate
from swe_flywheel.verifiers.records import Attempt, Rollout
from swe_flywheel.verifiers.rollouts.forfeits import project_names
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating

_TOLERATED_ERROR_SHARE = 0.25
_GROUPS_PER_BATCH = 32


class GroupRequest(NamedTuple):
    """A request for one group: several rollouts of one task at one effort."""

    case: Case
    effort: Effort
    samples: int
    seed: str
    """With the same seed, two checkpoints get the same random numbers, so their rollouts can be compared in pairs."""
    budget_share: float = 1
    """Scales the effort's budget."""


class RolloutReport(TypedDict):
    """The result of `flywheel rollout`."""

    rollouts: list[str]
    earlier: list[str]
    """Other checkpoints that were sampled too. Their rollouts are listed, but the figures are not theirs."""
    checkpoint: str
    hint: Hint
    agent: AgentKind
    solve_rate: Rate
    errors: int
    """How many rollouts could not be graded."""


class _GroupPlan(NamedTuple):
    """All that is needed to sample one group."""

    request: GroupRequest
    agent: Agent
    opening: PromptAndBudget
    prompt: list[int] | None
    """None if a harness writes it."""
    seeds: dict[str, int]
    """The seed of each rollout to sample, by the id that it will have."""
    group_id: str


_SampledGroup = tuple[_GroupPlan, list[Transcript]]


class Policy:
    """A checkpoint, with the sampler and the kind of agent through which it attempts tasks."""

    def __init__(self, home: Home, checkpoint: Checkpoint, temperature: float | None = None) -> None:
        settings = home.settings
        self._home = home
        self.sampler = open_sampler(checkpoint.model, home)
        home.store.add(checkpoint)
        self.setup = choose_setup(settings.model, self.sampler)
        self.hint = self.setup.hint
        self.temperature = settings.model.temperature if temperature is None else temperature
        self._prices = settings.endpoint.prices(settings.cost) if is_endpoint(checkpoint.model) else settings.cost
        self._overrides = settings.endpoint.overrides if is_endpoint(checkpoint.model) else ()
        self._has_harness = self.setup.agent == "command"
        if self._has_harness:
            self._overrides += settings.harness.identity
        self._stored_draft = find_draft(home, checkpoint) if settings.serving.speculation == "draft" else None
        self.use_weights(checkpoint.id, weights_folder(home, checkpoint))

    def use_weights(self, version: str, weights: Path | None) -> None:
        """Sample from these weights from now on, and record `version` as the author of the rollouts."""
        self._version = version
        self._weights = weights

    def load_weights(self, instead: Path | None = None) -> None:
        """Give the sampler this policy's draft, and its weights or those `instead`.

        Policies on one model share the sampler, so it may hold others.
        """
        self.sampler.load(instead or self._weights)
        if isinstance(self.sampler, SpeculatingSampler):
            draft = self._stored_draft
            if self._weights and (self._weights / DRAFT).is_dir():
                draft = self._weights / DRAFT
            self.sampler.use_draft(draft)

    def read_metrics(self) -> SamplingMetrics:
        """Return what the sampler has measured since the last call."""
        return self.sampler.meter.read() if isinstance(self.sampler, SpeculatingSampler) else SamplingMetrics()

    def edit_prompt(self, case: Case) -> EditPrompt:
        """Make the prompt that an editing agent of this policy gets for a task."""
        return make_edit_prompt(self._home, case, self.setup)

    def agent_for(self, case: Case) -> Agent:
        """Make this policy's agent for a task."""
        return make_agent(self._home, case, self.setup)

    def roll_out(self, fanout: Fanout, requests: Sequence[GroupRequest], title: str) -> list[list[GradedRollout]]:
        """Sample, store and grade a group for each request. Rollouts that are already stored are not sampled again."""
        return self.sample(fanout, requests, title)()

    def sample(
        self, fanout: Fanout, requests: Sequence[GroupRequest], title: str
    ) -> Callable[[], list[list[GradedRollout]]]:
        """Do the part of `roll_out` that needs the sampler. Return the rest, which another thread may do."""
        grading = Grading(self._home, fanout, [request.case for request in requests])
        group_ids, failures = self._sample_and_store(requests, grading, title)
        if _are_too_many(failures, requests):  # One worker of a small cluster may have had them all.
            say(f"{len(failures)} episodes were lost, and are sampled again: {failures[0]}")
            group_ids, failures = self._sample_and_store(requests, grading, title)

        def grade() -> list[list[GradedRollout]]:
            groups = grading.finish([self._home.store.find(Rollout, group=group_id) for group_id in group_ids])
            errors = [
                graded.grade.reasons[0] for group in groups for graded in group if graded.grade.verdict == "error"
            ]
            _report_errors(errors + failures, requests)
            return groups

        return grade

    def _sample_and_store(
        self, requests: Sequence[GroupRequest], grading: Grading, title: str
    ) -> tuple[list[str], list[str]]:
        """Sample the rollouts that are not stored. Return each request's group id, and why episodes failed."""
        group_ids, pending = self._plan_groups(requests)
        failures, refusals = [], []
        for plan, transcripts in with_progress(title, self._sample_groups(pending), len(pending)):
            rollouts = self._rollout_records(plan, transcripts)
            self._home.store.add(*rollouts)
            if self.sampler.concurrency > 1:  # A sampler in this process would be slowed, and its time is a cost.
                grading.begin(rollouts)
            failures += [transcript.failure for transcript in transcripts if transcript.ended == "error"]
            refusals += [transcript.failure for transcript in transcripts if transcript.ended == "refused"]
        if refusals:
            say(f"{len(refusals)} episodes ended early, and are graded on what they had done: {refusals[0]}")
        return group_ids, failures

    def _plan_groups(self, requests: Sequence[GroupRequest]) -> tuple[list[str], deque[_GroupPlan]]:
        """Return each request's group id, and a queue of the groups with rollouts left to sample, shortest first.

        A plan's agent may hold a copy of the tree. Only the queue refers to it, so it is freed once it is sampled.
        """
        plans = [self._plan_group(request) for request in requests]
        pending = sorted((plan for plan in plans if plan.seeds), key=lambda plan: len(plan.prompt or ()))
        return [plan.group_id for plan in plans], deque(pending)

    def _plan_group(self, request: GroupRequest) -> _GroupPlan:
        """Plan those of a group's rollouts that are not stored. Its id hashes everything that could change them."""
        settings = self._home.settings
        task = request.case.task.id
        agent = self.agent_for(request.case)
        opening = agent.prompt_and_budget(request.effort, request.budget_share)
        seeds = [stable_seed(request.seed, task, request.effort, sample) for sample in range(request.samples)]
        conditions = self.temperature, self.setup, self._prices.model_dump(), settings.model.model_dump()
        group_id = stable_id(
            self._version, task, opening, seeds, conditions, *settings.serving.numerics, *self._overrides
        )
        seeds_by_id = {stable_id(group_id, index): seed for index, seed in enumerate(seeds)}
        for rollout in self._home.store.find(Rollout, group=group_id):
            seeds_by_id.pop(rollout.id, None)
        prompt = None if self._has_harness else self.sampler.encode_prompt(opening.messages, opening.tools)
        return _GroupPlan(request, agent, opening, prompt, seeds_by_id, group_id)

    def _sample_groups(self, pending: deque[_GroupPlan]) -> Iterator[_SampledGroup]:
        """Run the episodes of each planned group, emptying `pending`, and yield the groups in order."""
        self.load_weights()
        if not pending:
            return
        settings = self._home.settings
        commands_at_once = settings.worker_count if self.setup.agent in SHELL_AGENTS else settings.local_worker_count
        with _cancelling_pool(commands_at_once) as command_pool:
            runner = EpisodeRunner(self.sampler, self.temperature, self.setup.context, command_pool.map)
            samples = pending[0].request.samples
            # A server is kept busy by twice as many episodes as it is sent requests at once.
            is_server = self.sampler.concurrency > 1
            groups = math.ceil(2 * self.sampler.concurrency / samples) if is_server else _GROUPS_PER_BATCH
            if self._has_harness:
                groups = min(groups, max(1, settings.harness.concurrency // samples))
            yield from (_run_concurrently if is_server else _run_in_batches)(runner, pending, groups)

    def _rollout_records(self, plan: _GroupPlan, transcripts: list[Transcript]) -> list[Rollout]:
        """Return a group's episodes as records, leaving out those whose sandbox failed."""
        case = plan.request.case
        blobs = self._home.blobs
        ran_commands = any(transcript.episode.actions for transcript in transcripts)
        names = project_names(self._home, case.task) if ran_commands else []
        return [
            Rollout(
                id=rollout_id,
                task=case.task.id,
                patch=blobs.put(transcript.episode.patch),
                origin="model",
                author=self._version,
                statement_version=case.verifier.version,
                group=plan.group_id,
                attempt=self._attempt_record(plan.request.effort, transcript),
                trajectory=blobs.put_json(transcript.episode.actions) if transcript.episode.actions else None,
                flags=flag_cheating(transcript.episode.actions, names),
            )
            for rollout_id, transcript in zip(plan.seeds, transcripts, strict=True)
            if transcript.ended != "error"
        ]

    def _attempt_record(self, effort: Effort, transcript: Transcript) -> Attempt:
        return Attempt(
            checkpoint=self._version,
            effort=effort,
            hint=self.hint,
            agent=self.setup.agent,
            turns=len(transcript.replies),
            cost=rollout_cost(self._prices, transcript.input_tokens, transcript.output_tokens, transcript.seconds),
            trajectory=self._home.blobs.put_json(transcript.record()),
        )


def _run_in_batches(runner: EpisodeRunner, pending: deque[_GroupPlan], groups_at_once: int) -> Iterator[_SampledGroup]:
    """Run many groups turn by turn together, for a sampler that batches only the requests of one call."""
    while pending:
        count = min(groups_at_once, len(pending))
        yield from _run_together(runner, [pending.popleft() for _ in range(count)])


def _run_concurrently(
    runner: EpisodeRunner, pending: deque[_GroupPlan], groups_at_once: int
) -> Iterator[_SampledGroup]:
    """Run each group on a thread, at its own pace, for a server that does its own batching."""
    started = deque[Future[list[_SampledGroup]]]()
    with _cancelling_pool(groups_at_once) as pool:
        while pending or started:
            if pending and len(started) < groups_at_once:
                started.append(pool.submit(_run_together, runner, [pending.popleft()]))
            else:
                yield from started.popleft().result()


def _run_together(runner: EpisodeRunner, plans: list[_GroupPlan]) -> list[_SampledGroup]:
    """Run all the episodes of these groups to their end."""
    groups = []
    for plan in plans:
        seeds = plan.seeds.values()
        groups.append(
            (plan, [Transcript(plan.opening, plan.prompt, seed, plan.agent.start_episode()) for seed in seeds])
        )
    runner.run([transcript for _, transcripts in groups for transcript in transcripts])
    return groups


@contextmanager
def _cancelling_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool that is not waited for. After an error or Ctrl-C, episodes then end at their next turn."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _count_rollouts(requests: Sequence[GroupRequest]) -> int:
    return sum(request.samples for request in requests)


def _are_too_many(errors: Sequence[str], requests: Sequence[GroupRequest]) -> bool:
    return len(errors) > _TOLERATED_ERROR_SHARE * _count_rollouts(requests)


def _report_errors(errors: Sequence[str], requests: Sequence[GroupRequest]) -> None:
    """Log a few errors, which rewards and rates leave out. Raise for many, which mean that the sandbox is down."""
    if errors:
        message = f"{len(errors)} of {_count_rollouts(requests)} rollouts could not be graded: {errors[0]}"
        if _are_too_many(errors, requests):
            raise SandboxError(message)
        say(message)
