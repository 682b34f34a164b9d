"""The loop that runs episodes' turns against a sampler."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.trainer.agents.episode import LeadingEpisode, Reaction
from swe_flywheel.trainer.agents.transcript import Ending, Transcript
from swe_flywheel.trainer.sampling.protocol import Sampler

_SANDBOX_TRIES = 3


class EpisodeRunner(NamedTuple):
    """Runs many episodes together, one turn at a time, so that the sampler can batch their replies."""

    sampler: Sampler
    temperature: float
    context: int
    """The size of the context, in tokens."""
    map_episodes: Callable[[Callable[[Transcript], Reaction | None], list[Transcript]], Iterable[Reaction | None]] = map
    """A thread pool's `map` lets the episodes' commands run in parallel."""

    def run(self, transcripts: Sequence[Transcript]) -> None:
        """Sample a reply for each episode and carry it out, until all have ended.

        An episode that reaches a limit is graded on what it has done. That is the policy's failure, not our error.
        """
        unfinished = list(transcripts)
        try:
            while unfinished:
                for transcript, reaction in zip(unfinished, self.map_episodes(self._react, unfinished), strict=True):
                    transcript.ended = self._finish_turn(transcript, reaction) if reaction else "error"
                ended = [transcript for transcript in unfinished if transcript.ended]
                unfinished = [transcript for transcript in unfinished if not transcript.ended]
                list(self.map_episodes(_finish, ended))
                if unfinished:
                    self._sample_replies(unfinished)
        finally:  # A harness would go on waiting for its reply.
            for transcript in transcripts:
                if isinstance(transcript.episode, LeadingEpisode):
                    transcript.episode.abandon()

    def _react(self, transcript: Transcript) -> Reaction | None:
        """Carry out the last reply, or begin the episode. Return None if its sandbox fails every time."""
        episode, replies = transcript.episode, transcript.replies
        for _ in range(1 if isinstance(episode, LeadingEpisode) else _SANDBOX_TRIES):
            try:
                if not replies and isinstance(episode, LeadingEpisode):
                    return episode.begin(transcript.opening, self.context)
                if not replies or replies[-1].refused or replies[-1].rejection:
                    return Reaction()
                turns_left = transcript.opening.turns - len(replies)
                return episode.react(replies[-1], turns_left, self.context - transcript.current.length)
            except SandboxError as error:
                transcript.failure = str(error)
        return None

    def _finish_turn(self, transcript: Transcript, reaction: Reaction) -> Ending | None:
        """Add a reaction to the transcript. Return why the episode ends, or None if it goes on."""
        if transcript.replies and transcript.replies[-1].rejection:
            return _refusal(transcript, transcript.replies[-1].rejection, len(transcript.replies) > 1)
        try:
            transcript.add_reaction(reaction, self.sampler)
        except InputError as error:  # The chat template refuses a harness's messages.
            return _refusal(transcript, str(error), bool(transcript.replies))
        if transcript.replies and not reaction.answers:
            if transcript.current.length >= self.context or transcript.replies[-1].refused:
                return "context"
            return "tokens" if transcript.replies[-1].is_cut_off else "finished"
        return transcript.limit_reached(self.context)

    def _sample_replies(self, transcripts: list[Transcript]) -> None:
        """Add a reply to each transcript. Those that are identical so far share one request, with a seed each."""
        identical = defaultdict(list)
        for transcript in transcripts:
            request = transcript.next_request(self.context)
            key = json.dumps([request.prompt or [request.messages, request.tools], request.budget])
            identical[key].append((transcript, request))
        groups = sorted(identical.values(), key=lambda pairs: len(pairs[0][1].prompt))
        requests = [replace(pairs[0][1], seeds=[request.seeds[0] for _, request in pairs]) for pairs in groups]
        for pairs, replies in zip(groups, self.sampler.sample(requests, self.temperature), strict=True):
            for (transcript, _), reply in zip(pairs, replies, strict=True):
                transcript.add_reply(reply)


def _refusal(transcript: Transcript, cause: str, has_acted: bool) -> Ending:
    """End an episode whose messages the model's side refuses.

    A policy that has acted may have caused that, to be spared a low reward, so what it has done is graded.
    """
    transcript.failure = cause
    return "refused" if has_acted else "error"


def _finish(transcript: Transcript) -> None:
    try:
        transcript.episode.finish()
    except SandboxError as error:
        transcript.ended = "error"
        transcript.failure = transcript.failure or str(error)
