"""Speculation changes no sample, and a draft learns to guess its target."""

import dataclasses
import itertools
import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.stats import chisquare

from swe_flywheel.trainer.job.draft_learner import DraftLearner, training_spans
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.steps import run_job
from swe_flywheel.trainer.job_folder import DRAFT, JobFolder
from swe_flywheel.trainer.modeling.draft_model import DSpark, draft_config
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.packing import pack_groups
from swe_flywheel.trainer.sampling.local.sampler import Speculation, TransformersSampler
from swe_flywheel.trainer.sampling.local.speculation import ngram_continuation
from swe_flywheel.trainer.sampling.local.token_sampling import draw_tokens
from swe_flywheel.trainer.sampling.protocol import Request
from tests.trainer.tiny import END, PROMPT, TEMPERATURE, batch_from, sample, train, write_job

pytestmark = pytest.mark.slow
REPEATING = [*itertools.chain.from_iterable(itertools.product(range(3, 12), range(12))), 5, 6]


@pytest.fixture(scope="module")
def draft(spec, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLYWHEEL_DTYPE", "float32")
        sampler = TransformersSampler(spec.model)
        batch = {"groups": [batch_from(sampler, 32 * index)["groups"][0] for index in range(9)]}
        options = {"objective": "draft", "draft_tokens": 3, "pack_tokens": 128}
        folder = write_job(tmp_path_factory.mktemp("job"), spec, [batch], **options)
        run_job(folder)
    return folder.weights(1) / DRAFT


def speculating(spec, method, draft, confidence=0):
    sampler = TransformersSampler(spec.model, Speculation(method, 7, confidence))
    sampler.use_draft(draft)
    return sampler


@pytest.mark.parametrize("method", ["ngram", "draft"])
def test_each_seed_gives_the_tokens_and_probabilities_that_it_gives_without(spec, draft, method):
    requests = [Request(PROMPT, list(range(12)), 30), Request(REPEATING, [5, 6], 9), Request([9], [7], 1)]
    plain, fast = TransformersSampler(spec.model), speculating(spec, method, draft)
    expected, actual = (itertools.chain(*sampler.sample(requests, TEMPERATURE)) for sampler in (plain, fast))
    for plain_reply, fast_reply in zip(expected, actual, strict=True):
        assert fast_reply.tokens == plain_reply.tokens
        assert fast_reply.logprobs == pytest.approx(plain_reply.logprobs, abs=1e-4)
    assert fast.meter.read()["accepted_length"] > 1 and "accepted_length" not in plain.meter.read()


def p_value_against_target(spec, sampler):
    """Run a chi-squared test of 3000 replies of up to three tokens, against their exact probabilities."""
    counts = Counter(tuple(reply.tokens) for reply in sample(sampler, range(3000), 3))
    triples = itertools.product(range(12), repeat=3)
    replies = {tokens[: tokens.index(END) + 1] if END in tokens else tokens for tokens in triples}
    with torch.no_grad():
        rows = torch.tensor([PROMPT + list(pair) for pair in itertools.product(range(12), repeat=2)])
        logits = load_model(spec.model)(rows).logits[:, len(PROMPT) - 1 :]
    chances = (logits / TEMPERATURE).softmax(-1).view(12, 12, 3, 12)  # By two first tokens, position and token.

    def expected_count(reply):
        first, second = (*reply, 0)[:2]
        return 3000 * math.prod(float(chances[first, second, position, token]) for position, token in enumerate(reply))

    common = [reply for reply in replies if expected_count(reply) >= 5]
    observed, expected = [counts[reply] for reply in common], [expected_count(reply) for reply in common]
    return chisquare([*observed, 3000 - sum(observed)], [*expected, 3000 - sum(expected)]).pvalue


def test_samples_follow_the_target(spec, draft):
    assert p_value_against_target(spec, speculating(spec, "draft", draft)) > 0.01


def test_that_test_notices_a_rule_that_accepts_too_much(spec, draft, monkeypatch):
    def favouring_guesses(samples, logits, guesses, *arguments):
        favoured = logits.clone()
        for row, guess in enumerate(guesses):
            if guess is not None:
                favoured[row, guess] += 0.5
        draw_tokens(samples, favoured, guesses, *arguments)

    monkeypatch.setattr(f"{TransformersSampler.__module__}.{draw_tokens.__name__}", favouring_guesses)
    assert p_value_against_target(spec, speculating(spec, "draft", draft)) < 1e-6


def accepted_length(spec, draft, confidence=0):
    sampler = speculating(spec, "draft", draft, confidence)
    sample(sampler, range(5000, 5200), 6)
    return sampler.meter.read()["accepted_length"]


def test_a_trained_draft_is_accepted_further(spec, draft, tmp_path):
    torch.manual_seed(0)
    DSpark(draft_config(load_model(spec.model).config, 3)).save(tmp_path)
    assert accepted_length(spec, draft) > accepted_length(spec, tmp_path) + 0.2


def test_a_drafts_confidence_cuts_its_guesses_short(spec, draft):
    assert accepted_length(spec, draft, confidence=0.6) < accepted_length(spec, draft)


def test_an_online_draft_follows_the_policy_and_resumes_exactly(spec, draft, tmp_path):
    sampler, folder, batches = speculating(spec, "draft", draft), JobFolder(tmp_path), []
    options = {"draft": str(draft), "pack_tokens": 24, "learning_rate": 0.03}
    for step in range(1, 5):
        batches.append(batch_from(sampler, 100 * step))
        train(folder, spec, batches, **options)
        sampler.load(folder.weights(step))
    policy, unseen = (
        Learner(dataclasses.replace(folder.spec(), adapter=str(folder.weights(4)))),
        batch_from(sampler, 9000),
    )
    frozen, online = (DraftLearner(folder.spec(), policy, start).loss(unseen) for start in (None, folder.weights(4)))
    assert online < frozen
    again = JobFolder(tmp_path / "again")
    train(again, spec, batches, **options)
    resumed, undisturbed = (load_file(job.weights(4) / DRAFT / "model.safetensors") for job in (folder, again))
    assert all(torch.equal(resumed[name], weight) for name, weight in undisturbed.items())


def test_a_draft_is_not_taught_to_guess_across_a_tools_answer():
    two_turns = {"tokens": [*range(8)], "mask": [1, 1, 1, 1, 0, 0, 1, 1]}
    (pack,) = pack_groups([{"prompt": [1], "samples": [two_turns]}], 64)
    spans = sorted(pack.targets[span.start : span.stop] for span in training_spans(pack, 2))
    assert spans == [[0, 1, 2], [1, 2, 3], [2, 3], [6, 7]]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_ngrams_propose_what_followed_the_same_tokens(text):
    guess, pairs = ngram_continuation(text, 5), list(itertools.pairwise(text))
    assert bool(guess) == (len(text) > 2 and pairs[-1] in pairs[:-1]) and len(guess) <= 5
    assert not guess or bytes(text[-2:] + guess) in bytes(text)
