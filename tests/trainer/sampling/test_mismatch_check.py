"""A sampler is refused when its tokens, or its log-probabilities, are not the trainer's."""

import math
import random
from dataclasses import replace

import pytest
import torch

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.trial import score_trial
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


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_a_sampler_that_ignores_new_weights_is_refused_before_any_step(spec, small_model, tmp_path, weights):
    spec, sampler = replace(spec, model=small_model, weights=weights), TransformersSampler(small_model)
    ignoring = try_sampler(sampler, spec, tmp_path / "ignoring", load=lambda _: None)
    with pytest.raises(FlywheelError, match="went on sampling as before"):
        require_agreement(ignoring, 10)
    following = try_sampler(sampler, spec, tmp_path / "following")
    require_agreement(following, 1e-6)
    assert ignoring["kl_without_update"] < 1e-6 and following["kl_without_update"] > 0.1


def test_a_later_step_may_be_further_off_only_as_far_as_it_is_stale():
    require_following(0.15, 1, 0.05)
    for kl, staleness in ((0.15, 0), (0.25, 1), (math.nan, 0)):
        with pytest.raises(FlywheelError, match="stopped following"):
            require_following(kl, staleness, 0.05)
