"""Checking, before training, that the sampler draws from the same distribution as the trainer.

The job writes its weights with a made-up update, the sampler completes a fixed text with them, and the job scores those
tokens (`job/trial.py`). Two things are compared.
The log-probabilities that the sampler reported must be close to the trainer's. And since a sampler can report the
right ones while it draws with top-p, the tokens must not be far likelier under a sharper or flatter distribution.
"""

import math

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.trainer.job_folder import Batch, Group, Sample, TrialScores
from swe_flywheel.trainer.sampling.protocol import Request, Sampler

_SAMPLES = 16
_TOKENS = 48
_MOST_MISSING = 0.1
"""Of the made-up update's effect."""
_REFUSING_ODDS = 1e7
"""By Markov's inequality, a correct sampler reaches these odds at most once in as many trials, for each exponent."""
# It has many likely continuations, and its repetition exercises a sampler that speculates from the prompt.
_TEXT = "Notes from the harbour. The first boat brought salt. The second boat brought rope. The third boat brought"


def trial_text(sampler: Sampler) -> list[int]:
    """Return the tokens of the fixed text."""
    return sampler.encode_reply(_TEXT)[:-1]


def draw_trial(sampler: Sampler, temperature: float, seed: int = 0) -> Batch:
    """Sample completions of the fixed text, for the job to score."""
    prompt = trial_text(sampler)
    request = Request(prompt, list(range(seed, seed + _SAMPLES)), _TOKENS)
    completions = next(sampler.sample([request], temperature))
    samples = [Sample(tokens=completion.tokens, logprobs=completion.logprobs) for completion in completions]
    return Batch(groups=[Group(prompt=prompt, samples=samples)])


def require_agreement(scores: TrialScores, max_kl: float) -> None:
    """Raise if a trial's scores show that the sampler's log-probabilities, or its tokens, are not the trainer's."""
    # A limit that was raised for a sampler that rounds much allows for that here too.
    if (applied := scores.get("applied", 1)) < 1 - min(max(_MOST_MISSING, 2 * max_kl), 0.5):
        raise FlywheelError(
            f"the sampler took new weights, and shows only {max(applied, 0):.0%} of their effect; it may ignore some"
            ' layers, so try another training.weights, or sampler.backend = "transformers"'
        )
    if not scores["kl"] <= max_kl:  # Written so that NaN fails too.
        raise FlywheelError(
            f"the sampler's log-probabilities are not the trainer's (KL {scores['kl']:.3f} a token, and "
            f"training.max_sampler_kl is {max_kl}); it must have the same weights, and vLLM needs "
            "--logprobs-mode processed_logprobs"
        )
    exponent, log_odds = max(scores["evidence"], key=lambda pair: pair[1])
    if log_odds > math.log(_REFUSING_ODDS):
        fault = "likely tokens too often, as with top-p or top-k" if exponent > 1 else "unlikely tokens too often"
        raise FlywheelError(
            f"the sampler does not follow the trainer's distribution: it draws {fault} (odds of "
            f"10^{log_odds / math.log(10):.0f} to 1 over {scores['tokens']} tokens); turn off speculation and top-p"
        )


def require_following(kl: float, staleness: int, max_kl: float) -> None:
    """Raise if a step's samples were too far from the trainer. A KL grows with the square of the steps between them."""
    limit = max_kl * (1 + staleness) ** 2
    if not kl <= limit:
        raise FlywheelError(
            f"the sampler has stopped following the trainer (KL {kl:.3f} a token in the last step, and "
            f"training.max_sampler_kl allows {limit:.3g}); the same command tries the sampler again and goes on"
        )
