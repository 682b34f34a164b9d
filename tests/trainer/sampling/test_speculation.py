"""Speculation changes no sample, and a draft learns to guess its target."""

import itertools
import math
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.stats import chisquare

from swe_flywheel.infra.settings.training import ServingSettings
from swe_flywheel.trainer.job import __main__ as job
from swe_flywheel.trainer.job.draft_learner import DraftLearner, runs_of
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import DRAFT, JobFolder
from swe_flywheel.trainer.modeling.draft_model import DSpark, config_for
from swe_flywheel.trainer.modeling.gqa_attention import fold_heads
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.modeling.packing import packs
from swe_flywheel.trainer.sampling.local import sampler as sampling
from swe_flywheel.trainer.sampling.local import token_sampling as drawing
from swe_flywheel.trainer.sampling.local.kv_layouts import Branches
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from swe_flywheel.trainer.sampling.local.speculation import continuation
from swe_flywheel.trainer.sampling.protocol import Request
from tests.trainer.tiny import END, PROMPT, TEMPERATURE, batch_from, laid_out, run, sample

pytestmark = pytest.mark.slow
REPEATING = [*itertools.chain.from_iterable(itertools.product(range(3, 12), range(12))), 5, 6]


@pytest.fixture(scope="module")
def draft(spec, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLYWHEEL_DTYPE", "float32")
        batch = {"groups": [batch_from(TransformersSampler(spec.model), 32 * at)["groups"][0] for at in range(9)]}
        folder = laid_out(
            tmp_path_factory.mktemp("job"), spec, [batch], objective="draft", draft_tokens=3, pack_tokens=128
        )
        job.run(folder)
    return folder.weights(1) / DRAFT


def speculating(spec, method, draft, confidence=0):
    made = TransformersSampler(spec.model, ServingSettings(speculation=method, draft_confidence=confidence))
    made.use_draft(draft)
    return made


@pytest.mark.parametrize("method", ["ngram", "draft"])
def test_each_seed_gives_the_tokens_and_probabilities_that_it_gives_without(spec, draft, method):
    requests = [Request(PROMPT, list(range(12)), 30), Request(REPEATING, [5, 6], 9), Request([9], [7], 1)]
    plain, fast = TransformersSampler(spec.model), speculating(spec, method, draft)
    ours, theirs = ([one for group in made.sample(requests, TEMPERATURE) for one in group] for made in (fast, plain))
    assert [one.tokens for one in ours] == [one.tokens for one in theirs]
    assert all(one.logprobs == pytest.approx(other.logprobs, abs=1e-4) for one, other in zip(ours, theirs, strict=True))
    assert fast.meter.read()["accepted_length"] > 1 and "accepted_length" not in plain.meter.read()


def fit_to_the_target(spec, sampler):
    """The p of a chi-squared test over whole replies, against their exact chances."""
    drawn, model = Counter(tuple(one.tokens) for one in sample(sampler, range(3000), 3)), load_model(spec.model)
    replies = {
        tuple(one[: one.index(END) + 1] if END in one else one) for one in itertools.product(range(12), repeat=3)
    }
    with torch.no_grad():
        rows = torch.tensor([PROMPT + list(one) for one in itertools.product(range(12), repeat=2)])
        chances = (model(rows).logits[:, len(PROMPT) - 1 :] / TEMPERATURE).softmax(-1).view(12, 12, 3, 12)
    expected = {
        one: 3000 * math.prod(float(chances[*(*one, 0)[:2], at, token]) for at, token in enumerate(one))
        for one in replies
    }
    common = [one for one in replies if expected[one] >= 5]
    seen, wanted = [drawn[one] for one in common], [expected[one] for one in common]
    return chisquare([*seen, 3000 - sum(seen)], [*wanted, 3000 - sum(wanted)]).pvalue


def test_samples_follow_the_target_and_do_not_under_a_rule_that_accepts_too_much(spec, draft, monkeypatch):
    def lenient(replies, logits, guesses, *rest):
        favoured = logits.clone()
        for place, guess in enumerate(guesses):
            if guess is not None:
                favoured[place, guess] += 0.5
        drawing.extend(replies, favoured, guesses, *rest)

    assert fit_to_the_target(spec, speculating(spec, "draft", draft)) > 0.01
    monkeypatch.setattr(sampling, "extend", lenient)
    assert fit_to_the_target(spec, speculating(spec, "draft", draft)) < 1e-6


def accepted(sampler):
    sample(sampler, range(5000, 5200), 6)
    return sampler.meter.read()["accepted_length"]


def test_a_trained_draft_is_accepted_further_and_its_confidence_cuts_guesses_short(spec, draft, tmp_path):
    torch.manual_seed(0)
    DSpark(config_for(load_model(spec.model).config, 3)).save(tmp_path)
    untrained, trained = (accepted(speculating(spec, "draft", one)) for one in (tmp_path, draft))
    assert untrained + 0.2 < trained > accepted(speculating(spec, "draft", draft, confidence=0.6))


def test_an_online_draft_follows_the_policy_and_resumes_exactly(spec, draft, tmp_path):
    sampler, folder, batches = speculating(spec, "draft", draft), JobFolder(tmp_path), []
    options = {"draft": str(draft), "pack_tokens": 24, "learning_rate": 0.03}
    for step in range(1, 5):
        batches.append(batch_from(sampler, 100 * step))
        run(folder, spec, batches, **options)
        sampler.load(folder.weights(step))
    policy, unseen = Learner(folder.spec(), folder.weights(4)), batch_from(sampler, 9000)
    frozen, online = (DraftLearner(folder.spec(), policy, one).loss(unseen) for one in (None, folder.weights(4)))
    assert online < frozen
    run(again := JobFolder(tmp_path / "again"), spec, batches, **options)
    resumed, whole = (load_file(one.weights(4) / DRAFT / "model.safetensors") for one in (folder, again))
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)


def test_a_draft_is_not_taught_to_guess_across_a_tools_answer():
    (pack,) = packs([{"prompt": [1], "samples": [{"tokens": [*range(8)], "mask": [1, 1, 1, 1, 0, 0, 1, 1]}]}], 64)
    assert sorted(pack.targets[one.start : one.stop] for one in runs_of(pack, 2)) == [
        [0, 1, 2],
        [1, 2, 3],
        [2, 3],
        [6, 7],
    ]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_ngrams_propose_what_followed_the_same_tokens(text):
    found, pairs = continuation(text, 5), list(itertools.pairwise(text))
    assert bool(found) == (len(text) > 2 and pairs[-1] in pairs[:-1]) and len(found) <= 5
    assert not found or bytes(text[-2:] + found) in bytes(text)


def test_heads_that_share_keys_give_the_same_logits_when_folded():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, num_key_value_heads=2, **sizes))

    def logits():
        (decoder := Branches(model.eval())).begin([PROMPT, [3, 4]])
        return decoder.advance([0, 0, 1], [[5], [6, 7], [8]])

    plain = logits()
    assert fold_heads(model).config._attn_implementation != "sdpa" and torch.allclose(plain, logits(), atol=1e-6)
