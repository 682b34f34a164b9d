"""Losses as functions of tensors. Rows are rollouts, columns are tokens, and `mask` marks the sampled ones."""

from typing import NamedTuple

import torch


class Loss(NamedTuple):
    value: torch.Tensor
    """Summed over rollouts and tokens. The caller divides by the number of rollouts in the batch."""
    kl: float
    """Summed over tokens: an estimate, never negative, of the divergence of the trainer from the sampler."""


def policy_loss(
    logprobs: torch.Tensor,
    sampled: torch.Tensor,
    advantages: torch.Tensor,
    mask: torch.Tensor,
    max_ratio: float,
) -> Loss:
    """Its gradient is that of `-sum(advantage * logprob)`, each token weighted by a bounded importance ratio."""
    gap = torch.where(mask, logprobs.detach() - sampled, 0.0)
    weights = gap.exp().clamp(max=max_ratio) * advantages[:, None]
    return Loss(-torch.where(mask, weights * logprobs, 0.0).sum(), divergence(gap))


def divergence(gap: torch.Tensor) -> float:
    """From each sampled token's log-probability in the trainer, less that in the sampler."""
    return float((gap.expm1() - gap).sum())


def supervised_loss(logprobs: torch.Tensor, mask: torch.Tensor) -> Loss:
    return Loss(-torch.where(mask, logprobs, 0.0).sum(), 0.0)
