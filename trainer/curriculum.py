"""Which tasks a policy trains on, and in what order."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings import EFFORTS, Effort
from swe_flywheel.trainer.agent import token_budget
from swe_flywheel.trainer.policy import Policy
from swe_flywheel.trainer.records import Reward
from swe_flywheel.verifiers.cases import Case, active_cases, reach

_MEMORY = 0.5
"""What a task's earlier outcomes count for once it has newer ones, since the policy has moved."""


def trainable_cases(home: Home, set_name: str) -> list[Case]:
    """The active ones. With `training.audited_only`, only those whose change the oracle has reached."""
    cases = active_cases(home.store, set_name)
    if not home.settings.training.audited_only:
        return cases
    reached = reach(home.store, cases)
    if audited := [case for case in cases if reached.get(case.task.id)]:
        return audited
    raise FlywheelError(f"training.audited_only is set, and no task of {set_name!r} is audited; run `flywheel audit`")


def training_split(cases: Sequence[Case]) -> list[Case]:
    if chosen := [case for case in cases if case.task.split == "train"]:
        return chosen
    mend = 'mine more tasks, or give a source split = "train" in [[sources]]'
    raise FlywheelError(f"none of the set's {len(cases)} active tasks is in the training split; {mend}")


def within_reach(policy: Policy, cases: Sequence[Case]) -> list[Case]:
    """Without a shell, the Python tasks whose gold fix fits the largest budget. The others could give no reward."""
    if policy.setup.agent == "shell":
        return list(cases)
    budget = token_budget(policy.hint, "max")
    replies = ((case, policy.agent(case).gold_reply()) for case in cases if case.environment.recipe.runner == "pytest")
    return [case for case, reply in replies if len(policy.sampler.encode_reply(reply)) <= budget]


def schedule(cases: Sequence[Case], seed: str) -> Iterator[tuple[Case, Effort]]:
    """Endless shuffled passes over the tasks, with the three efforts in turn."""
    chance = seeded(seed)
    passes = (chance.sample(list(cases), len(cases)) for _ in itertools.count())
    return zip(itertools.chain.from_iterable(passes), itertools.cycle(EFFORTS))


def chance_of_mixed(solved: float, failed: float, samples: int) -> float:
    """That the next group has both outcomes, and so teaches something. It starts from Jeffreys' prior."""

    def all_alike(count: float) -> float:
        return math.prod((count + 0.5 + earlier) / (solved + failed + 1 + earlier) for earlier in range(samples))

    return 1 - all_alike(solved) - all_alike(failed)


class Curriculum:
    """Favours the tasks that are sometimes solved. A step's choice follows from the seed and the steps before it."""

    def __init__(self, outcomes: Mapping[str, tuple[float, float]], samples: int, seed: str) -> None:
        """`outcomes` has every task, with how often it is known to have been solved and failed."""
        self._outcomes, self._samples, self._seed = dict(outcomes), samples, seed
        self.tasks = list(outcomes)

    def note(self, rewards: Iterable[Reward]) -> None:
        seen = defaultdict(list)
        for one in rewards:
            seen[one.task].append(one.success)
        for task, new in seen.items():
            solved, failed = self._outcomes[task]
            self._outcomes[task] = _MEMORY * solved + sum(new), _MEMORY * failed + len(new) - sum(new)

    def choose(self, step: int, groups: int, held: Collection[str] = ()) -> list[tuple[str, Effort]]:
        """No task comes twice while another is left. The three efforts take turns."""
        chance = seeded(self._seed, step)
        weights = {task: chance_of_mixed(*seen, self._samples) for task, seen in self._outcomes.items()}
        ranked = sorted(weights, key=lambda task: chance.expovariate(weights[task]))
        drawn = [task for task in ranked if task not in held][:groups]
        chance.shuffle(drawn)
        efforts = itertools.islice(itertools.cycle(EFFORTS), (step - 1) * groups % len(EFFORTS), None)
        return list(zip(itertools.islice(itertools.cycle(drawn), groups), efforts, strict=False))
