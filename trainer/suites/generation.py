"""Putting many questions to any model. Replies are stored, so that a suite resumes and none is paid for twice."""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.infra.clients.chat import ChatReply, Messages
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.infra.settings.training import ServedModelSettings
from swe_flywheel.trainer.checkpoints.registry import adapter_folder
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.sampling.factory import open_sampler
from swe_flywheel.trainer.sampling.openai_endpoint import EndpointSampler
from swe_flywheel.trainer.sampling.protocol import Request


class Respondent(NamedTuple):
    home: Home
    checkpoint: Checkpoint
    temperature: float
    budget: int
    endpoint: ServedModelSettings | None = None
    """In place of `[endpoint]`."""

    def ask(self, conversations: Sequence[Messages], samples: int, title: str) -> list[list[str]]:
        """Every model gets the same seeds. A question that does not fit the context gets empty replies."""
        setting = self.checkpoint.id, self.temperature, self.budget, *self.home.settings.serving.numerics
        keys = [[stable_id(setting, one, sample) for sample in range(samples)] for one in conversations]
        known = {one.id: one.text for one in self.home.store.find(ChatReply, id={key for row in keys for key in row})}
        due = {tuple(row): one for row, one in zip(keys, conversations, strict=True) if not known.keys() >= set(row)}
        known = (self._sample(due, title) if due else {}) | known
        return [[known.get(key, "") for key in row] for row in keys]

    def _sample(self, due: dict[tuple[str, ...], Messages], title: str) -> dict[str, str]:
        model, requests, texts = self.checkpoint.model, {}, dict[str, str]()
        sampler = EndpointSampler(model, self.endpoint) if self.endpoint else open_sampler(model, self.home)
        sampler.load(adapter_folder(self.home, self.checkpoint))
        for row, messages in due.items():
            prompt, seeds = sampler.encode_prompt(messages), [stable_seed(messages, at) for at in range(len(row))]
            if (budget := min(self.budget, sampler.context_tokens - len(prompt))) > 0:
                requests[row] = Request(prompt, seeds, budget, messages)
        groups = with_progress(title, sampler.sample(list(requests.values()), self.temperature), len(requests))
        for row, group in zip(requests, groups, strict=True):
            texts |= {key: one.text for key, one in zip(row, group, strict=True)}
            self.home.store.add(*(ChatReply(id=key, text=texts[key]) for key in row))
        return texts


def under_test(home: Home, checkpoint: Checkpoint) -> Respondent:
    settings = home.settings
    temperature = settings.evaluation.temperature
    temperature = settings.model.temperature if temperature is None else temperature
    return Respondent(home, checkpoint, temperature, settings.suites.answer_tokens)


def without_thoughts(reply: str) -> str | None:
    """What a reasoning model shows its user, or None if it ran out of tokens first."""
    shown = reply.rpartition("</think>")[2].strip()
    return None if shown.startswith("<think>") else shown
