"""Decides which tasks another trainer gets. Fresh ones are hardened first, and unsafe ones are held back."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from typing_extensions import TypedDict

from swe_flywheel.environments.records import Member
from swe_flywheel.infra.errors import FlywheelError, InputError, require_positive
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.settings.sections import Split
from swe_flywheel.infra.text import join_first_few, parse_choice
from swe_flywheel.trainer.agents.external_prompts import single_turn_prompt
from swe_flywheel.trainer.rl.curriculum import hold_back_unfit, trainable_cases
from swe_flywheel.verifiers.grading.cases import Case, active_cases, find_case
from swe_flywheel.verifiers.readiness import EXPLANATIONS, Offer, offer_cases, offer_set
from swe_flywheel.verifiers.task_views import TrustFields, trust_fields


class TrainableTaskFields(TrustFields):
    """The fields that every list of trainable tasks has."""

    instance_id: str


class TrainableTask(NamedTuple):
    """A task that a trainer may use."""

    case: Case
    fields: TrainableTaskFields


class PromptMessage(TypedDict):
    """The one chat message of a prompt."""

    role: Literal["user"]
    content: str


class PromptRow(TrainableTaskFields):
    """A row of `reward_dataset`."""

    prompt: list[PromptMessage] | str


def list_trainable_tasks(home: Home, set_name: str, split: str, as_is: bool) -> list[TrainableTask]:
    """Return the tasks of one split that are fit for training. Raise if all of them are held back."""
    cases = trainable_cases(home, on_threads, set_name, as_is, parse_choice(split, get_args(Split), "split")).take()
    trust = trust_fields(home.store, cases)
    return [TrainableTask(case, {"instance_id": case.task.id, **trust[case.task.id]}) for case in cases]


def prompt_rows(
    home: Home, set_name: str, split: str, chat: bool, context_tokens: int | None, as_is: bool
) -> list[PromptRow]:
    """Return a prompt for each trainable task of a split: a list of messages, or without `chat` plain text."""
    require_positive(context_tokens=context_tokens)
    rows: list[PromptRow] = []
    for case, fields in list_trainable_tasks(home, set_name, split, as_is):
        text = single_turn_prompt(home, case, context_tokens or home.settings.model.context_tokens)
        rows.append({"prompt": [PromptMessage(role="user", content=text)] if chat else text, **fields})
    return rows


def offer_for_training(home: Home, cases: Iterable[Case], set_name: str | None, as_is: bool) -> Offer:
    """Harden the fresh ones among these tasks, unless `as_is`, and sort them into usable and held back."""
    return hold_back_unfit(home, offer_cases(home, on_threads, cases, set_name, as_is))


def require_unforgeable_task(home: Home, set_name: str | None, as_is: bool) -> None:
    """Raise if the set, or else the whole home, has only forgeable tasks, so that no reward could ever come."""
    set_names = [set_name] if set_name else home.store.tally(Member, "set")
    cases = {case.task.id: case for name in set_names for case in active_cases(home.store, name)}
    if all(case.verifier.forgeable for case in cases.values()):
        offer_for_training(home, cases.values(), set_name, as_is).take()


def harden_named_tasks(home: Home, tasks: Iterable[str], set_name: str | None) -> None:
    """Harden the tasks of a request, which may have been mined since the service started. Raise if that fails."""
    try:
        cases = [find_case(home.store, task, set_name) for task in set(tasks)]
    except InputError:  # Grading reports an unknown task, with its row.
        return
    failed = offer_for_training(home, cases, set_name, as_is=False).ids_by_cause().get("not hardened")
    if failed:
        raise FlywheelError(f"nothing was graded, because for {join_first_few(failed)} {EXPLANATIONS['not hardened']}")


def harden_every_set(home: Home) -> None:
    """Harden all fresh tasks. The service does so as it starts, so that later clients wait for no hardening."""
    for set_name in home.store.tally(Member, "set"):
        held_back = hold_back_unfit(home, offer_set(home, on_threads, set_name, as_is=False)).summary()
        if held_back:
            say(f"Set {set_name}: {held_back}")
