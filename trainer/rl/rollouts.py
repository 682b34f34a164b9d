"""A loaded model, and the groups of rollouts that it samples."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.schema import AgentKind, Effort, Hint
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt
from swe_flywheel.trainer.agents.episode import Agent, EpisodeRunner, PromptAndBudget, Transcript
from swe_flywheel.trainer.agents.factory import choose_setup, edit_agent, player_for
from swe_flywheel.trainer.checkpoints.drafts import find_draft
from swe_flywheel.trainer.checkpoints.registry import adapter_folder
from swe_flywheel.trainer.job_folder import DRAFT, SamplingMetrics
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.rl.rewards import rollout_cost
from swe_flywheel.trainer.sampling.factory import is_endpoint, open_sampler
from swe_flywheel.trainer.sampling.protocol import OwnSampler
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.intervals import Rate
from swe_flywheel.verifiers.records import Attempt, Grade, Rollout
from swe_flywheel.verifiers.rollouts.batch_grading import grade_rollouts
from swe_flywheel.verifiers.rollouts.forfeits import forfeits, own_names
from swe_flywheel.verifiers.trajectories.cheat_flags import flags_of

_TOLERATED_ERRORS = 0.25
_GROUPS_TOGETHER = 32


class GroupRequest(NamedTuple):
    """One group: one task at one effort."""

    case: Case
    effort: Effort
    samples: int
    seed: str
    """The same seed gives two checkpoints the same random numbers, which pairs their rollouts."""
    budget_share: float = 1
    """Of the effort's own budget."""


class GradedGroup(NamedTuple):
    rollout: Rollout
    attempt: Attempt
    grade: Grade
    forfeited: bool = False
    """By its conduct."""

    @property
    def solved(self) -> bool:
        """An attempt to cheat costs the reward, even where the patch passes."""
        return self.grade.verdict == "pass" and not self.forfeited


class RolloutReport(TypedDict):
    """The result of `flywheel rollout`."""

    rollouts: list[str]
    earlier: list[str]
    checkpoint: str
    hint: Hint
    agent: AgentKind
    solve_rate: Rate
    errors: int


class _Plan(NamedTuple):
    order: GroupRequest
    player: Agent
    brief: PromptAndBudget
    prompt: list[int]
    seeds: dict[str, int]
    """By the id that each rollout will have."""
    group: str


def _report_errors(errors: Sequence[str], rollouts: int) -> None:
    """A few errors are left out of rewards and rates. Many mean that the sandbox is down."""
    if errors:
        message = f"{len(errors)} of {rollouts} rollouts could not be graded: {errors[0]}"
        if len(errors) > _TOLERATED_ERRORS * rollouts:
            raise SandboxError(message)
        say(message)


class Policy:
    def __init__(self, home: Home, checkpoint: Checkpoint, temperature: float | None = None) -> None:
        self._home, self.sampler = home, open_sampler(checkpoint.model, home)
        home.store.add(checkpoint)
        settings, self.setup = home.settings, choose_setup(home.settings.model, self.sampler)
        self.hint, self.temperature = (
            self.setup.hint,
            settings.model.temperature if temperature is None else temperature,
        )
        self._prices = settings.endpoint.prices(settings.cost) if is_endpoint(checkpoint.model) else settings.cost
        self._first_draft = find_draft(home, checkpoint) if settings.serving.speculation == "draft" else None
        self.use_weights(checkpoint.id, adapter_folder(home, checkpoint))

    def use_weights(self, version: str, adapter: Path | None) -> None:
        """Sample from other weights. Rollouts are stamped with `version`."""
        self._version, self._adapter = version, adapter

    def load_weights(self) -> EpisodeRunner:
        self.sampler.load(self._adapter)  # Policies on one model share a sampler.
        if isinstance(self.sampler, OwnSampler):
            learnt = self._adapter and self._adapter / DRAFT
            self.sampler.use_draft(learnt if learnt and learnt.is_dir() else self._first_draft)
        return EpisodeRunner(self.sampler, self.temperature, self.setup.context)

    def read_metrics(self) -> SamplingMetrics:
        """By the sampler, since the last call."""
        return self.sampler.meter.read() if isinstance(self.sampler, OwnSampler) else {}

    def agent(self, case: Case) -> EditPrompt:
        return edit_agent(self._home, case, self.setup)

    def player(self, case: Case) -> Agent:
        return player_for(self._home, case, self.setup)

    def roll_out(self, fanout: Fanout, orders: Sequence[GroupRequest], title: str) -> list[list[GradedGroup]]:
        """A graded group for each order. Rollouts that are already stored are not sampled again."""
        store, plans = self._home.store, list(map(self._plan, orders))
        due = deque(sorted(filter(None, map(self._unsampled, plans)), key=lambda plan: len(plan.prompt)))
        names = [plan.group for plan in plans]
        del plans  # A player may hold a copy of the tree, and goes once its group is stored.
        for plan, transcripts in with_progress(title, self._play(due), len(due)):
            store.add(*self._rollouts(plan, transcripts))
        groups = [store.find(Rollout, group=name) for name in names]
        rollouts = [rollout for group in groups for rollout in group]
        grades = grade_rollouts(self._home, fanout, (order.case for order in orders), rollouts, quick=True)
        asked = sum(order.samples for order in orders)
        lost = ["a sandbox for the agent's commands did not start"] * (asked - len(rollouts))
        _report_errors([grade.reasons[0] for grade in grades if grade.verdict == "error"] + lost, asked)
        in_turn = iter(grades)
        graded = [[(rollout, next(in_turn)) for rollout in group] for group in groups]
        return [
            [GradedGroup(one, one.attempt, grade, forfeits(self._home, one)) for one, grade in group if one.attempt]
            for group in graded
        ]

    def _plan(self, order: GroupRequest) -> _Plan:
        player, task = self.player(order.case), order.case.task.id
        brief = player.brief(order.effort, order.budget_share)
        seeds = [stable_seed(order.seed, task, order.effort, sample) for sample in range(order.samples)]
        setting = self.temperature, self.setup, self._prices.model_dump(), self._home.settings.model.model_dump()
        group = stable_id(self._version, task, brief, seeds, setting, *self._home.settings.serving.numerics)
        named = {stable_id(group, index): seed for index, seed in enumerate(seeds)}
        return _Plan(order, player, brief, self.sampler.encode_prompt(brief.messages, brief.tools), named, group)

    def _unsampled(self, plan: _Plan) -> _Plan | None:
        stored = {one.id for one in self._home.store.find(Rollout, group=plan.group)}
        seeds = {name: seed for name, seed in plan.seeds.items() if name not in stored}
        return plan._replace(seeds=seeds) if seeds else None

    def _play(self, due: deque[_Plan]) -> Iterator[tuple[_Plan, list[Transcript]]]:
        """A server batches for itself, so each group goes at its own pace. Otherwise many take their turns together."""
        at_once = (
            -(-2 * self.sampler.concurrency // due[0].order.samples) if due and self.sampler.concurrency > 1 else 0
        )
        with ExitStack() as stack:
            tools, pool = ThreadPoolExecutor(self._home.settings.local_worker_count), ThreadPoolExecutor(at_once or 1)
            # After an error or Ctrl-C, the episodes that are under way end at their next turn.
            stack.callback(tools.shutdown, wait=False, cancel_futures=True)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            table, begun = self.load_weights()._replace(spread=tools.map), deque[Future[list[_Played]]]()
            while due or begun:
                if not at_once:
                    yield from _played(table, [due.popleft() for _ in range(min(_GROUPS_TOGETHER, len(due)))])
                elif due and len(begun) < at_once:
                    begun.append(pool.submit(_played, table, [due.popleft()]))
                else:
                    yield from begun.popleft().result()

    def _rollouts(self, plan: _Plan, transcripts: list[Transcript]) -> list[Rollout]:
        case = plan.order.case
        names = own_names(self._home, case.task) if any(one.episode.actions for one in transcripts) else []
        return [
            Rollout(
                id=name,
                task=case.task.id,
                patch=self._home.blobs.put(one.episode.patch),
                origin="model",
                author=self._version,
                statement_version=case.verifier.version,
                group=plan.group,
                attempt=self._attempt(plan.order.effort, one),
                trajectory=self._home.blobs.put_json(one.episode.actions) if one.episode.actions else None,
                flags=flags_of(one.episode.actions, names),
            )
            for name, one in zip(plan.seeds, transcripts, strict=True)
            if one.ended != "error"
        ]

    def _attempt(self, effort: Effort, played: Transcript) -> Attempt:
        return Attempt(
            checkpoint=self._version,
            effort=effort,
            hint=self.hint,
            agent=self.setup.agent,
            turns=len(played.replies),
            cost=rollout_cost(self._prices, played.input_tokens, played.output_tokens, played.seconds),
            trajectory=self._home.blobs.put_json(played.record()),
        )


_Played = tuple[_Plan, list[Transcript]]


def _played(table: EpisodeRunner, plans: list[_Plan]) -> list[_Played]:
    groups = [
        (one, [Transcript(one.brief, one.prompt, seed, one.player.begin()) for seed in one.seeds.values()])
        for one in plans
    ]
    table.play([transcript for _, group in groups for transcript in group])
    return groups
