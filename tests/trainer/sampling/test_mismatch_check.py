"""A sampler is refused when its tokens, or its log-probabilities, are not the trainer's."""

import math
import random
import re
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.trial import made_up_update, score_trial
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.sampling.local.sampler import TransformersSampler
from swe_flywheel.trainer.sampling.mismatch_check import require_agreement, require_following
from tests.trainer.tiny import PROMPT, TEMPERATURE, try_sampler

pytestmark = pytest.mark.slow


def top_p(chances):
    ranked, order = chances.sort(descending=True)
    return torch.zeros_like(chances).scatter(-1, order, ranked * (ranked.cumsum(-1) - ranked < 0.8))


def trial(model, seed, drawn_from=lambda chances: chances, reported_at=TEMPERATURE):
    torch.manual_seed(seed)
    tokens, logprobs = torch.tensor([PROMPT] * 16), []
    for _ in range(48):
        logits = model(tokens).logits[:, -1].detach()
        drawn = torch.multinomial(drawn_from(torch.softmax(logits / TEMPERATURE, -1)), 1)
        tokens = torch.cat([tokens, drawn], 1)
        logprobs.append(torch.log_softmax(logits / reported_at, -1).gather(-1, drawn))
    rows = zip(tokens[:, len(PROMPT) :].tolist(), torch.cat(logprobs, 1).tolist(), strict=True)
    samples = [{"tokens": reply, "logprobs": reported} for reply, reported in rows]
    return {"groups": [{"prompt": PROMPT, "samples": samples}]}


def test_a_right_sampler_is_taken_every_time(spec):
    model, learner = load_model(spec.model), Learner(spec)
    for seed in random.Random(0).sample(range(1000), 5):
        scores = score_trial(learner, trial(model, seed))
        require_agreement(scores, 1e-6)
        assert scores["tokens"] == 768


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"drawn_from": top_p}, "draws likely tokens too often"),
        ({"drawn_from": lambda chances: 0.8 * chances + 0.2 / 12}, "draws unlikely tokens too often"),
        ({"reported_at": 1.0}, "processed_logprobs"),
    ],
)
def test_a_wrong_one_is_refused_even_if_it_reports_the_right_probabilities(spec, fault, message):
    scores = score_trial(Learner(spec), trial(load_model(spec.model), 0, **fault))
    with pytest.raises(FlywheelError, match=message):
        require_agreement(scores, 0.05)


@pytest.mark.parametrize(("weights", "ignored"), [("lora", "."), ("lora", "mlp"), ("full", "proj")])
def test_a_sampler_that_ignores_some_new_weights_is_refused_before_any_step(spec, tmp_path, weights, ignored):
    def load_partly(folder):
        (file,) = shutil.copytree(folder, tmp_path / "partly").glob("*.safetensors")
        tensors, old = load_file(file), load_file(f"{spec.model}/model.safetensors")
        for name in filter(re.compile(ignored).search, tensors):
            tensors[name] = old.get(name, 0 * tensors[name])
        save_file(tensors, file, {"format": "pt"})
        sampler.load(file.parent)

    spec, sampler = replace(spec, weights=weights), TransformersSampler(spec.model)
    sampler.encode_reply = lambda text: [3 + ord(letter) % 9 for letter in text[:30]]  # The model has 12 tokens.
    with pytest.raises(FlywheelError, match=r"shows only \d+% of their effect"):
        require_agreement(try_sampler(sampler, spec, tmp_path / "partial", load_partly), 0.05)
    following = try_sampler(sampler, spec, tmp_path / "following")
    require_agreement(following, 1e-6)
    assert following["applied"] == pytest.approx(1, abs=1e-3)


def test_the_made_up_update_leaves_no_trace(spec):
    learner = Learner(replace(spec, weights="full"))
    before = {name: weight.clone() for name, weight in learner.weights.items()}
    with made_up_update(learner, PROMPT):
        assert not any(torch.equal(weight, before[name]) for name, weight in learner.weights.items())
    assert all(torch.equal(weight, before[name]) for name, weight in learner.weights.items())


def test_a_later_step_may_be_further_off_only_as_far_as_it_is_stale():
    require_following(0.15, 1, 0.05)
    for kl, staleness in ((0.15, 0), (0.25, 1), (math.nan, 0)):
        with pytest.raises(FlywheelError, match="stopped following"):
            require_following(kl, staleness, 0.05)
