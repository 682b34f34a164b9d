"""Computing the log-probability and entropy of each sampled token in a pack, under the model being trained."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from swe_flywheel.trainer.job_folder import Group, Sample
from swe_flywheel.trainer.memory import LOGIT_ROWS
from swe_flywheel.trainer.modeling.internals.transformers_internals import OutputHead, run_decoder
from swe_flywheel.trainer.modeling.pack_attention import attention_inputs
from swe_flywheel.trainer.modeling.packing import Pack, pack_groups


class TokenScores(NamedTuple):
    """Scores of a pack's targets. Each is [targets], and only `logprobs` has a gradient."""

    logprobs: torch.Tensor
    entropies: torch.Tensor


class PackOutput(NamedTuple):
    """What the model's decoder made of a pack. Logits are computed from it on demand."""

    states: torch.Tensor
    """[targets, hidden]: the last hidden states of the tokens that predict the targets."""
    targets: torch.Tensor
    head: OutputHead
    hidden_states: tuple[torch.Tensor, ...]
    """Every layer's, for every token, if they were asked for."""

    def reduce_logits(
        self, reduce: Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]]
    ) -> list[torch.Tensor]:
        """Call `reduce` on logits of [rows, vocab] and their targets, some rows at a time, and join its results.

        The logits of a long sequence would take more memory than the model. So none are kept, and the backward pass
        computes them again.
        """

        def reduce_rows(states: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return reduce(self.head(states), targets)

        chunks = zip(self.states.split(LOGIT_ROWS), self.targets.split(LOGIT_ROWS), strict=True)
        results = [checkpoint(reduce_rows, *chunk, use_reentrant=False) for chunk in chunks]
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def scores(self, temperature: float) -> TokenScores:
        """Score the targets at a temperature."""
        return TokenScores(*self.reduce_logits(partial(_score_rows, temperature=temperature)))


def forward_pack(model: Any, pack: Pack, **options: Any) -> PackOutput:
    """Run the model on a pack, with any further `options`."""
    tensor = partial(torch.tensor, device=model.device)
    output, head = run_decoder(
        model,
        input_ids=tensor([pack.tokens]),
        position_ids=tensor([pack.positions]),
        use_cache=False,
        **attention_inputs(model, pack),
        **options,
    )
    return PackOutput(output.last_hidden_state[0, pack.predictors], tensor(pack.targets), head, output.hidden_states)


def _score_rows(logits: torch.Tensor, targets: torch.Tensor, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return log-probabilities and entropies, each [rows], from logits of [rows, vocab] and targets of [rows]."""
    logprobs = torch.log_softmax(logits.float() / temperature, dim=-1)
    probabilities = logprobs.detach().exp()
    return logprobs.gather(-1, targets[:, None])[:, 0], torch.special.entr(probabilities, out=probabilities).sum(-1)


@torch.no_grad()
def packing_limit(model: Any, requested: int) -> int:
    """Return the most tokens that a pack may have for this model, up to `requested`.

    Our mask replaces the one that makes a sliding window, so a pack must fit in that window. The limit is 0 for a
    model that ignores the mask, as one with recurrent layers does, since its samples would see each other.
    """
    if not _obeys_mask(model):
        return 0
    config = model.config.get_text_config()
    return min(
        requested, *(getattr(config, name, None) or requested for name in ("sliding_window", "attention_chunk_size"))
    )


def _obeys_mask(model: Any) -> bool:
    """Pack two samples, change the first, and return whether the second's log-probabilities stay the same."""

    def second_sample_logprobs(first_sample: list[int]) -> torch.Tensor:
        group = Group(prompt=[5, 6, 7], samples=[Sample(tokens=first_sample), Sample(tokens=[4, 3, 5])])
        (pack,) = pack_groups([group], limit=64)
        return forward_pack(model, pack).scores(1.0).logprobs[len(first_sample) :]

    try:
        return torch.allclose(second_sample_logprobs([8, 9, 10]), second_sample_logprobs([1, 2, 10]), atol=1e-5)
    except (RuntimeError, ValueError, IndexError):
        return False
