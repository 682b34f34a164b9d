"""The recipe's arithmetic: cost, reward, and the length-weighted baseline."""

import math
from collections.abc import Sequence

from swe_flywheel.infra.settings.schema import Baseline, CostSettings


def rollout_cost(prices: CostSettings, input_tokens: int, output_tokens: int, seconds: float) -> float:
    """In USD. Linear, with no clipping."""
    tokens = input_tokens * prices.usd_per_million_input + output_tokens * prices.usd_per_million_output
    return tokens / 1e6 + seconds * prices.usd_per_hour / 3600


def reward(success: bool, cost: float, cost_weight: float) -> float:
    return success - cost_weight * cost


def advantages(rewards: Sequence[float], lengths: Sequence[int], baseline: Baseline = "length-weighted") -> list[float]:
    """Each reward less the baseline: by default, the mean weighted by trainable tokens. Not divided by a deviation."""
    if len(set(rewards)) <= 1 or not any(lengths):
        return [0.0] * len(rewards)
    weights = lengths if baseline == "length-weighted" else [1] * len(rewards)
    total = math.fsum(value * weight for value, weight in zip(rewards, weights, strict=True))
    if baseline == "leave-one-out":
        return [value - (total - value) / (len(rewards) - 1) for value in rewards]
    return [value - total / sum(weights) for value in rewards]
