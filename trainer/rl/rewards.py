"""The arithmetic of the RL recipe: a rollout's cost, its reward, and its advantage within its group."""

import math
from collections.abc import Sequence

from swe_flywheel.infra.settings.training import Baseline, CostSettings


def rollout_cost(prices: CostSettings, input_tokens: int, output_tokens: int, seconds: float) -> float:
    """Return a rollout's cost in USD. It is linear in tokens and time, with no clipping."""
    micro_usd = input_tokens * prices.usd_per_million_input + output_tokens * prices.usd_per_million_output
    return micro_usd / 1e6 + seconds * prices.usd_per_hour / 3600


def reward(success: bool, cost: float, cost_weight: float) -> float:
    """Return 1 for a success or 0 for a failure, minus the weighted cost."""
    return success - cost_weight * cost


def advantages(rewards: Sequence[float], lengths: Sequence[int], baseline: Baseline = "length-weighted") -> list[float]:
    """Subtract the group's baseline from each reward. The result is not divided by a standard deviation.

    The default baseline is the mean reward weighted by `lengths`, each rollout's number of trainable tokens.
    """
    if len(set(rewards)) <= 1 or not any(lengths):
        return [0.0] * len(rewards)
    weights = lengths if baseline == "length-weighted" else [1] * len(rewards)
    total = math.fsum(value * weight for value, weight in zip(rewards, weights, strict=True))
    if baseline == "leave-one-out":
        return [value - (total - value) / (len(rewards) - 1) for value in rewards]
    return [value - total / sum(weights) for value in rewards]
