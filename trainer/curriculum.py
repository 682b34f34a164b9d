"""Which tasks a policy trains on, and in what order."""

import itertools
from collections.abc import Iterator, Sequence

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings import EFFORTS, Effort
from swe_flywheel.trainer.agent import token_budget
from swe_flywheel.trainer.policy import Policy
from swe_flywheel.verifiers.cases import Case, active_cases, reach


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
    """The Python tasks whose gold fix fits the largest budget. The others could give no reward."""
    budget = token_budget(policy.hint, "max")
    replies = ((case, policy.agent(case).gold_reply()) for case in cases if case.environment.recipe.runner == "pytest")
    return [case for case, reply in replies if len(policy.sampler.encode_reply(reply)) <= budget]


def schedule(cases: Sequence[Case], seed: str) -> Iterator[tuple[Case, Effort]]:
    """Endless shuffled passes over the tasks, with the three efforts in turn."""
    chance = seeded(seed)
    passes = (chance.sample(list(cases), len(cases)) for _ in itertools.count())
    return zip(itertools.chain.from_iterable(passes), itertools.cycle(EFFORTS))
