"""Which tasks a policy trains on, and in what order."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.settings.schema import EFFORTS, Effort
from swe_flywheel.trainer.agents.edit_prompt import token_budget
from swe_flywheel.trainer.records import Reward
from swe_flywheel.trainer.rl.rollouts import Policy
from swe_flywheel.verifiers.grading.cases import Case, active_cases
from swe_flywheel.verifiers.readiness import Offer, offer_set
from swe_flywheel.verifiers.task_views import trust_fields

_MEMORY = 0.5
"""What a task's earlier outcomes count for once it has newer ones, since the policy has moved."""


def trainable_cases(home: Home, fanout: Fanout, set_name: str, as_is: bool, split: str = "train") -> Offer:
    """One split of a set as a trainer may have it: hardened first, and less what `fit_for_training` holds back."""
    cases = active_cases(home.store, set_name)
    if split == "train":
        training_split(cases)  # Before any time goes on hardening.
    elif not any(case.task.split == split for case in cases):
        raise InputError(f"the set {set_name!r} has no active task in the {split} split; mine more tasks")
    return fit_for_training(home, offer_set(home, fanout, set_name, as_is).among(lambda case: case.task.split == split))


def fit_for_training(home: Home, offer: Offer) -> Offer:
    """Hold back forgeable tasks, and with `training.audited_only` those whose change the oracle has not reached."""
    options = home.settings.training
    offer = offer.holding_back("forgeable", lambda case: case.verifier.forgeable and not options.include_forgeable)
    if not options.audited_only:
        return offer
    trust = trust_fields(home.store, offer.cases)
    return offer.holding_back("unaudited", lambda case: trust[case.task.id]["audit"] != "audited")


def training_split(cases: Sequence[Case]) -> list[Case]:
    if chosen := [case for case in cases if case.task.split == "train"]:
        return chosen
    mend = 'mine more tasks, or give a source split = "train" in [[sources]]'
    raise FlywheelError(f"none of the set's {len(cases)} active tasks is in the training split; {mend}")


def cases_within_reach(policy: Policy, cases: Sequence[Case]) -> list[Case]:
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

    def update(self, rewards: Iterable[Reward]) -> None:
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
