"""Put many questions to any model. Replies are stored, so that a suite resumes and none is paid for twice."""

from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.infra.clients.chat import ChatReply, Messages
from swe_flywheel.infra.hashing import stable_id, stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.infra.settings.training import ServedModelSettings
from swe_flywheel.trainer.checkpoints.registry import weights_folder
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.sampling.factory import is_endpoint, open_sampler
from swe_flywheel.trainer.sampling.openai_endpoint import EndpointSampler
from swe_flywheel.trainer.sampling.protocol import Request, text_messages

_ReplyIds = tuple[str, ...]
"""The ids under which the replies to one conversation are stored, one for each sample."""


class Respondent(NamedTuple):
    """A model that answers a suite's questions, with its sampling settings."""

    home: Home
    checkpoint: Checkpoint
    temperature: float
    max_tokens: int
    endpoint: ServedModelSettings | None = None
    """Settings to use in place of `[endpoint]`."""

    def ask(self, conversations: Sequence[Messages], samples: int, title: str) -> list[list[str]]:
        """Return `samples` replies to each conversation, sampling only those that are not stored.

        Every model gets the same seeds. A conversation that does not fit the context gets empty replies.
        """
        settings = self.home.settings
        overrides = (self.endpoint or settings.endpoint).overrides if is_endpoint(self.checkpoint.model) else ()
        setting = self.checkpoint.id, self.temperature, self.max_tokens, *settings.serving.numerics, *overrides
        groups = [tuple(stable_id(setting, messages, index) for index in range(samples)) for messages in conversations]
        stored = self.home.store.find(ChatReply, id={reply_id for ids in groups for reply_id in ids})
        texts = {reply.id: reply.text for reply in stored}
        missing = {ids: chat for ids, chat in zip(groups, conversations, strict=True) if not texts.keys() >= set(ids)}
        if missing:
            texts = self._sample_and_store(missing, title) | texts
        return [[texts.get(reply_id, "") for reply_id in ids] for ids in groups]

    def _sample_and_store(self, conversations: dict[_ReplyIds, Messages], title: str) -> dict[str, str]:
        """Sample replies, store each group as it arrives, and return their texts by id."""
        model = self.checkpoint.model
        sampler = EndpointSampler(model, self.endpoint) if self.endpoint else open_sampler(model, self.home)
        sampler.load(weights_folder(self.home, self.checkpoint))
        requests = {}
        for ids, messages in conversations.items():
            chat = text_messages(messages)
            prompt = sampler.encode_prompt(chat)
            budget = min(self.max_tokens, sampler.context_tokens - len(prompt))
            if budget > 0:
                seeds = [stable_seed(messages, index) for index in range(len(ids))]
                requests[ids] = Request(prompt, seeds, budget, chat)
        groups = with_progress(title, sampler.sample(list(requests.values()), self.temperature), len(requests))
        texts: dict[str, str] = {}
        for ids, completions in zip(requests, groups, strict=True):
            texts |= {reply_id: completion.text for reply_id, completion in zip(ids, completions, strict=True)}
            self.home.store.add(*(ChatReply(id=reply_id, text=texts[reply_id]) for reply_id in ids))
        return texts


def respondent_under_test(home: Home, checkpoint: Checkpoint) -> Respondent:
    """Return the respondent for the checkpoint that a suite measures, at the evaluation's temperature."""
    settings = home.settings
    temperature = settings.evaluation.temperature
    if temperature is None:
        temperature = settings.model.temperature
    return Respondent(home, checkpoint, temperature, settings.suites.answer_tokens)


def without_thoughts(reply: str) -> str | None:
    """Strip a reasoning model's thoughts from its reply. Return None if it ran out of tokens while thinking."""
    answer = reply.rpartition("</think>")[2].strip()
    return None if answer.startswith("<think>") else answer
