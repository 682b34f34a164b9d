"""A sampler is refused when its tokens, or its log-probabilities, are not the trainer's."""

import random

import pytest
import torch

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.modeling.loading import load_model
from swe_flywheel.trainer.sampling.mismatch_check import require_agreement
from tests.trainer.tiny import PROMPT, TEMPERATURE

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
        scores = learner.score_trial(trial(model, seed))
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
    scores = Learner(spec).score_trial(trial(load_model(spec.model), 0, **fault))
    with pytest.raises(FlywheelError, match=message):
        require_agreement(scores, 0.05)
