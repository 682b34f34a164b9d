"""Choosing which tasks a policy trains on, and in what order."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sets.benchmarks import benchmark_tasks, refuse_benchmarks
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.training import EFFORTS, SHELL_AGENTS, Effort
from swe_flywheel.trainer.agents.edit_prompt import token_budget
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.rollouts import Policy
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.readiness import Offer, offer_set
from swe_flywheel.verifiers.task_views import trust_fields

_DECAY = 0.5
"""A task's earlier outcomes are multiplied by this whenever it gets new ones, since the policy has changed."""


def trainable_cases(home: Home, fanout: Fanout, set_name: str, as_is: bool, split: str = "train") -> Offer:
    """Return the tasks of a set's split that are fit for training, hardening them first unless `as_is`."""
    cases = active_cases(home.store, set_name)
    # A set that could give nothing is refused before any time is spent on hardening.
    benchmarks = benchmark_tasks(home, (case.task for case in cases))
    if len(benchmarks) == len(cases):
        refuse_benchmarks(home, benchmarks.values())
    if split == "train":
        training_split(cases)
    elif not any(case.task.split == split for case in cases):
        raise InputError(f"the set {set_name!r} has no active task in the {split} split; mine more tasks")
    offer = offer_set(home, fanout, set_name, as_is)
    return hold_back_unfit(home, offer.among(lambda case: case.task.split == split))


def hold_back_unfit(home: Home, offer: Offer) -> Offer:
    """Hold back a benchmark's tasks and forgeable ones, and with `training.audited_only` those that are unaudited."""
    options = home.settings.training
    benchmarks = benchmark_tasks(home, (case.task for case in offer.cases))
    offer = offer.holding_back("benchmark", lambda case: case.task.id in benchmarks)
    offer = offer.holding_back("forgeable", lambda case: case.verifier.forgeable and not options.include_forgeable)
    if not options.audited_only:
        return offer
    trust = trust_fields(home.store, offer.cases)
    return offer.holding_back("unaudited", lambda case: trust[case.task.id]["audit"] != "audited")


def training_split(cases: Sequence[Case]) -> list[Case]:
    """Return the cases in the training split. Raise if there are none."""
    chosen = [case for case in cases if case.task.split == "train"]
    if not chosen:
        advice = 'mine more tasks, or give a source split = "train" in [[sources]]'
        raise FlywheelError(f"none of the set's {len(cases)} active tasks is in the training split; {advice}")
    return chosen


def cases_within_reach(policy: Policy, cases: Sequence[Case]) -> list[Case]:
    """Return the cases on which the policy's agent could earn a reward.

    A shell agent can try any. An editing agent needs code that we can parse, and a gold fix that fits its
    largest budget.
    """
    if policy.setup.agent in SHELL_AGENTS:
        return list(cases)
    budget = token_budget(policy.hint, "max")
    return [
        case
        for case in cases
        if Roles(case.environment.recipe).language.can_parse
        and len(policy.sampler.encode_reply(policy.edit_prompt(case).gold_reply())) <= budget
    ]


def shuffled_passes(cases: Sequence[Case], seed: str) -> Iterator[tuple[Case, Effort]]:
    """Yield the cases without end, reshuffled for each pass, and paired with each effort in turn."""
    rng = seeded(seed)
    passes = (rng.sample(list(cases), len(cases)) for _ in itertools.count())
    return zip(itertools.chain.from_iterable(passes), itertools.cycle(EFFORTS))


def chance_of_mixed(solved: float, failed: float, samples: int) -> float:
    """Return the probability that a task's next group of `samples` has both a success and a failure.

    Only such a group teaches how to solve it. The task's solve rate is estimated from Jeffreys' prior.
    """

    def chance_of_all(count: float) -> float:
        return math.prod((count + 0.5 + earlier) / (solved + failed + 1 + earlier) for earlier in range(samples))

    return 1 - chance_of_all(solved) - chance_of_all(failed)


class Curriculum:
    """Chooses each step's tasks, favouring those that are sometimes solved and sometimes not.

    A choice depends only on the seed and on the earlier steps' rewards, so a resumed job makes the same ones.
    """

    def __init__(self, outcomes: Mapping[str, tuple[float, float]], samples: int, seed: str) -> None:
        """Start from `outcomes`, which has every task with its known numbers of successes and failures."""
        self.tasks = list(outcomes)
        self._outcomes = dict(outcomes)
        self._samples = samples
        self._seed = seed

    def update(self, rewards: Iterable[Reward]) -> None:
        """Count a step's successes and failures."""
        successes_by_task = defaultdict(list)
        for record in rewards:
            successes_by_task[record.task].append(record.success)
        for task, successes in successes_by_task.items():
            solved, failed = self._outcomes[task]
            self._outcomes[task] = _DECAY * solved + sum(successes), _DECAY * failed + len(successes) - sum(successes)

    def choose(self, step: int, groups: int, skipped: Collection[str] = ()) -> list[tuple[str, Effort]]:
        """Draw a task for each of a step's groups, weighted by `chance_of_mixed`, and give them the efforts in turn.

        A task is repeated only if there are fewer tasks than groups.
        """
        rng = seeded(self._seed, step)
        weights = {task: chance_of_mixed(*counts, self._samples) for task, counts in self._outcomes.items()}
        # Sorting by exponential draws is weighted sampling without replacement.
        ranked = sorted(weights, key=lambda task: rng.expovariate(weights[task]))
        drawn = [task for task in ranked if task not in skipped][:groups]
        rng.shuffle(drawn)
        tasks = itertools.islice(itertools.cycle(drawn), groups)
        earlier_groups = (step - 1) * groups
        return [(task, EFFORTS[number % len(EFFORTS)]) for number, task in enumerate(tasks, earlier_groups)]
