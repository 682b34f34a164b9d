"""The policy-gradient and supervised losses, as functions of tensors. They never see a model or an optimiser."""

from typing import NamedTuple

import torch


class Loss(NamedTuple):
    """A loss, with the divergence that was measured along with it."""

    value: torch.Tensor
    """A scalar, summed over rollouts and tokens. The caller divides it by the number of rollouts in the batch."""
    kl: float
    """The KL divergence between the sampler and the trainer, summed over tokens."""


def policy_loss(
    logprobs: torch.Tensor,
    sampler_logprobs: torch.Tensor,
    advantages: torch.Tensor,
    mask: torch.Tensor,
    max_ratio: float,
) -> Loss:
    """Return `-sum(advantage * logprob)`, with each token weighted by its importance ratio, capped at `max_ratio`.

    `advantages` is [rollouts] and the other tensors are [rollouts, tokens]. `mask` is false for padding. The ratio is
    the trainer's probability over the sampler's, and has no gradient.
    """
    log_ratios = torch.where(mask, logprobs.detach() - sampler_logprobs, 0.0)
    weights = log_ratios.exp().clamp(max=max_ratio) * advantages[:, None]
    return Loss(-torch.where(mask, weights * logprobs, 0.0).sum(), estimate_kl(log_ratios))


def supervised_loss(logprobs: torch.Tensor, mask: torch.Tensor) -> Loss:
    """Return the negative log-likelihood. Both tensors are [rollouts, tokens], and `mask` is false for padding."""
    return Loss(-torch.where(mask, logprobs, 0.0).sum(), 0.0)


def estimate_kl(log_ratios: torch.Tensor) -> float:
    """Estimate the summed KL divergence between the sampler and the trainer. The estimate is never negative.

    `log_ratios`, of any shape, has each sampled token's log-probability in the trainer minus that in the sampler.
    """
    return float((log_ratios.expm1() - log_ratios).sum())
