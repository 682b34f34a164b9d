"""Two ways to lay out the KV cache while decoding many samples that share prefixes: as a tree, or as padded rows."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    append_cache,
    has_sliding_window,
    keep_cached_tokens,
)

DraftContextFunction = Callable[[tuple[torch.Tensor, ...], torch.Tensor], torch.Tensor]
"""Computes what a draft needs of new tokens, [tokens, ...], from their hidden states and positions."""


class Decoder(Protocol):
    """Feeds tokens to a model and keeps its KV cache.

    Both methods return logits of [rows, vocab]. Each row stands for one prefix, and predicts the token after it.
    """

    @property
    def cached_tokens(self) -> int:
        """The number of tokens in the KV cache."""

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        """Read the prompts, and return a row for the end of each."""

    def advance(self, parents: list[int], chains: list[list[int]]) -> torch.Tensor:
        """Continue the row `parents[i]` of the last result with the tokens `chains[i]`. Return a row for each token."""


class TreeDecoder:
    """A `Decoder` that holds every token once, in one sequence, with a mask that shows each row its own prefix.

    Nothing is padded or copied.
    """

    visible: torch.Tensor
    """Booleans of [rows, cached tokens]: the prefix of each row of the last result."""

    def __init__(self, model: Any, context_function: DraftContextFunction | None = None) -> None:
        self._model = model
        self._context_function = context_function
        self._cache: Any = None
        self.draft_context = torch.empty(0, dtype=model.dtype, device=model.device)
        """[cached tokens, ...]: the results of `context_function`, kept in step with the cache."""

    @property
    def cached_tokens(self) -> int:
        """The number of tokens in the KV cache."""
        return self.visible.shape[1]

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        """Read each prompt by itself and join their caches. Return [prompts, vocab]."""
        device = self._model.device
        outputs = [
            self._forward(prompt, torch.arange(len(prompt), device=device), logits_to_keep=1) for prompt in prompts
        ]
        self._cache, *other_caches = (cache for _, cache in outputs)
        for cache in other_caches:
            append_cache(self._cache, cache)
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=device)
        self.visible = torch.eye(len(prompts), dtype=torch.bool, device=device).repeat_interleave(lengths, dim=1)
        return torch.cat([logits for logits, _ in outputs])

    def advance(self, parents: list[int], chains: list[list[int]]) -> torch.Tensor:
        """Read all the chains in one pass, each after its parent row. Return [tokens of all chains, vocab]."""
        tokens = [token for chain in chains for token in chain]
        chain_of_token = torch.tensor(
            [index for index, chain in enumerate(chains) for _ in chain], device=self._model.device
        )
        visible_in_cache = self._prune(self.visible[parents])[chain_of_token]
        visible_in_chain = (chain_of_token[:, None] == chain_of_token).tril()
        self.visible = torch.cat([visible_in_cache, visible_in_chain], dim=1)
        positions = self.visible.sum(dim=1) - 1
        logits, _ = self._forward(tokens, positions, attention_mask=self.visible[None, None], cache=self._cache)
        return logits

    def _forward(self, tokens: list[int], positions: torch.Tensor, **options: Any) -> tuple[torch.Tensor, Any]:
        """Run the model on one sequence, with positions of [tokens]. Return logits of [rows, vocab], and the cache."""
        output = self._model(
            torch.tensor([tokens], device=self._model.device),
            position_ids=positions[None],
            use_cache=True,
            output_hidden_states=self._context_function is not None,
            **options,
        )
        if self._context_function:
            self.draft_context = torch.cat(
                [self.draft_context, self._context_function(output.hidden_states, positions)]
            )
        return output.logits[0], output.cache

    def _prune(self, visible: torch.Tensor) -> torch.Tensor:
        """Drop rejected guesses and finished samples from the cache, once they make up a third of it.

        `visible` is booleans of [rows, cached tokens], and is returned without the dropped columns.
        """
        needed = visible.any(dim=0).nonzero()[:, 0]
        if 3 * len(needed) > 2 * visible.shape[1] or has_sliding_window(self._cache):
            return visible
        keep_cached_tokens(self._cache, needed)
        if self._context_function:
            self.draft_context = self.draft_context[needed]
        return visible[:, needed]


class PaddedDecoder:
    """A `Decoder` with an ordinary left-padded batch, and a copy of the cache for each row.

    It is for a model that ignores the attention mask, or whose sliding window is shorter than the whole tree.
    """

    _mask: torch.Tensor
    """[rows, tokens]: 0 for padding and 1 elsewhere."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None

    @property
    def cached_tokens(self) -> int:
        """The number of tokens in the KV cache, padding included."""
        return self._mask.numel()

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        """Read the prompts as one batch. Return [prompts, vocab]."""
        width = max(map(len, prompts))
        self._mask = self._tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        return self._forward([[0] * (width - len(prompt)) + prompt for prompt in prompts])

    def advance(self, parents: list[int], chains: list[list[int]]) -> torch.Tensor:
        """Continue each parent row with its chain, which must be a single token. Return [chains, vocab]."""
        if parents != list(range(len(self._mask))):
            self._cache.reorder_cache(self._tensor(parents))
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        return self._forward(chains)

    def _forward(self, rows: list[list[int]]) -> torch.Tensor:
        """Run the model on equally long rows of new tokens. Return the last logits of each: [rows, vocab]."""
        positions = (self._mask.cumsum(dim=1) - 1).clamp(min=0)
        output = self._model(
            self._tensor(rows),
            attention_mask=self._mask,
            position_ids=positions[:, -len(rows[0]) :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def _tensor(self, values: list[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._model.device)
