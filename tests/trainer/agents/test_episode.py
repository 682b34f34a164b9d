"""The turn loop, with a sampler and an agent that need no tokenizer and no sandbox."""

import pytest

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.trainer.agents.episode import PromptAndBudget, Reaction
from swe_flywheel.trainer.agents.runner import EpisodeRunner
from swe_flywheel.trainer.agents.transcript import Transcript
from swe_flywheel.trainer.sampling.protocol import Completion

PROMPT, REPLY, ANSWER = [1, 1], [7, 7, 7], [0, 0]


class FixedSampler:
    def __init__(self):
        self.seeds_per_request = []

    def sample(self, requests, temperature):
        for request in requests:
            self.seeds_per_request.append(len(request.seeds))
            tokens = REPLY[: request.budget]
            yield [Completion(tokens, [-1.0] * len(tokens), "reply", 0.0) for _ in request.seeds]

    def encode_answers(self, reply, answers):
        return ANSWER


class Answering:
    """An episode that answers a number of replies, after failing a number of times."""

    def __init__(self, answers, failures=0):
        self.answers, self.failures = answers, failures

    def finish(self):
        pass

    def react(self, reply, turns_left, context_left):
        if self.failures:
            self.failures -= 1
            raise SandboxError("no namespace")
        self.answers -= 1
        return Reaction([{"role": "user", "content": "output"}] if self.answers >= 0 else [])


def run(*episodes, sampler=None, turns=9, tokens=99, context=99):
    opening = PromptAndBudget([{"role": "user", "content": "task"}], turns, tokens, tokens)
    transcripts = [Transcript(opening, PROMPT, seed, episode) for seed, episode in enumerate(episodes)]
    EpisodeRunner(sampler or FixedSampler(), 1.0, context).run(transcripts)
    return transcripts


def test_turns_form_one_sequence_in_which_only_the_replies_are_trained_on():
    (transcript,) = run(Answering(1))
    assert (transcript.ended, transcript.record()["tokens"]) == ("finished", REPLY + ANSWER + REPLY)
    assert transcript.record()["mask"] == [1, 1, 1, 0, 0, 1, 1, 1]


def test_every_turn_is_billed_for_all_that_it_reads():
    (transcript,) = run(Answering(1))
    assert (transcript.input_tokens, transcript.output_tokens) == (2 + 7, 6)


@pytest.mark.parametrize(("ending", "limit"), [("turns", 2), ("tokens", 6), ("context", 11)])
def test_a_limit_ends_the_episode_and_the_unanswered_output_is_not_trained_on(ending, limit):
    (transcript,) = run(Answering(9), **{ending: limit})
    assert (transcript.ended, transcript.record()["tokens"]) == (ending, REPLY + ANSWER + REPLY)


def test_a_prompt_that_fills_the_context_is_not_sampled():
    (transcript,) = run(Answering(9), context=len(PROMPT))
    assert (transcript.ended, transcript.replies) == ("context", [])


def test_a_sandbox_gets_three_tries():
    assert [transcript.ended for transcript in run(Answering(0, 2), Answering(0, 3))] == ["finished", "error"]


def test_identical_episodes_share_a_request():
    sampler = FixedSampler()
    run(Answering(0), Answering(1), Answering(1), sampler=sampler)
    assert sampler.seeds_per_request == [3, 2]
