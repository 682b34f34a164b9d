"""Whether a sampler draws from the trainer's distribution, which its own log-probabilities cannot show."""

import math

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.trainer.job_folder import Batch, Group, Sample, TrialScores
from swe_flywheel.trainer.sampling.protocol import Request, Sampler

_SAMPLES, _TOKENS = 16, 48
_ODDS = 1e7
"""A right sampler reaches these odds at most once in as many trials, for each sharpness, by Markov's inequality."""
# Its end leaves much open, and what it repeats tempts a sampler that speculates from the prompt.
_TEXT = "Notes from the harbour. The first boat brought salt. The second boat brought rope. The third boat brought"


def draw_trial(sampler: Sampler, temperature: float, seed: int = 0) -> Batch:
    prompt = sampler.encode_reply(_TEXT)[:-1]
    drawn = next(sampler.sample([Request(prompt, list(range(seed, seed + _SAMPLES)), _TOKENS)], temperature))
    samples = [Sample(tokens=one.tokens, logprobs=one.logprobs) for one in drawn]
    return Batch(groups=[Group(prompt=prompt, samples=samples)])


def require_agreement(scores: TrialScores, max_kl: float) -> None:
    if not scores["kl"] <= max_kl:
        raise FlywheelError(
            f"the sampler's log-probabilities are not the trainer's (KL {scores['kl']:.3f} a token, and "
            f"training.max_sampler_kl is {max_kl}); it must have the same weights, and vLLM needs "
            "--logprobs-mode processed_logprobs"
        )
    sharpness, evidence = max(scores["evidence"], key=lambda pair: pair[1])
    if evidence > math.log(_ODDS):
        fault = "likely tokens too often, as with top-p or top-k" if sharpness > 1 else "unlikely tokens too often"
        raise FlywheelError(
            f"the sampler does not follow the trainer's distribution: it draws {fault} (odds of "
            f"10^{evidence / math.log(10):.0f} to 1 over {scores['tokens']} tokens); turn off speculation and top-p"
        )
