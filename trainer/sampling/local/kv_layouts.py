"""Two layouts in which a model continues many prompts, with samples that branch off each other."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

Noter = Callable[[tuple[torch.Tensor, ...], torch.Tensor], torch.Tensor]
"""From each layer's hidden states and the positions, what to keep beside the cache for each token."""


class Decoder(Protocol):
    """Both methods return the logits at each new place."""

    @property
    def cached(self) -> int:
        """Tokens in the KV cache."""

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        """Each prompt's end is a place."""

    def advance(self, parents: list[int], chains: list[list[int]]) -> torch.Tensor:
        """Each chain goes on from one of the last places, and each of its tokens is a place."""


class Branches:
    """One sequence holds every token once, and a mask shows each place its own. Nothing is padded or copied."""

    def __init__(self, model: Any, noter: Noter | None = None) -> None:
        self._model, self._noter = model, noter
        self.notes = torch.empty(0, dtype=model.dtype, device=model.device)

    @property
    def cached(self) -> int:
        return self.sees.shape[1]

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        device = self._model.device
        read = [self._read(one, torch.arange(len(one), device=device), logits_to_keep=1) for one in prompts]
        self._cache = read[0][1]
        for _, cache in read[1:]:
            for index, layer in enumerate(cache.layers):
                if layer.is_initialized:
                    self._cache.update(layer.keys, layer.values, index)
        lengths = torch.tensor([len(one) for one in prompts], device=device)
        self.sees = torch.eye(len(prompts), dtype=torch.bool, device=device).repeat_interleave(lengths, dim=1)
        return torch.cat([logits for logits, _ in read])

    def advance(self, parents: list[int], chains: list[list[int]]) -> torch.Tensor:
        device = self._model.device
        owners = torch.tensor([row for row, chain in enumerate(chains) for _ in chain], device=device)
        before = self._pruned(self.sees[parents])[owners]
        self.sees = torch.cat([before, (owners[:, None] == owners).tril()], dim=1)
        tokens, mask = [token for chain in chains for token in chain], self.sees[None, None]
        return self._read(tokens, self.sees.sum(dim=1) - 1, attention_mask=mask, cache=self._cache)[0]

    def _read(self, tokens: list[int], positions: torch.Tensor, **options: Any) -> tuple[torch.Tensor, Any]:
        given, noted = torch.tensor([tokens], device=self._model.device), self._noter is not None
        output = self._model(given, position_ids=positions[None], use_cache=True, output_hidden_states=noted, **options)
        if self._noter:
            self.notes = torch.cat([self.notes, self._noter(output.hidden_states, positions)])
        return output.logits[0], output.cache

    def _pruned(self, sees: torch.Tensor) -> torch.Tensor:
        """Rejected guesses and finished samples leave the cache once they are a third of it."""
        live = sees.any(dim=0).nonzero()[:, 0]
        if 3 * len(live) > 2 * sees.shape[1] or any(self._cache.is_sliding):
            return sees
        for layer in (one for one in self._cache.layers if one.is_initialized):
            layer.keys, layer.values = layer.keys[:, :, live], layer.values[:, :, live]
        self.notes = self.notes[live] if self._noter else self.notes
        return sees[:, live]


class Rows:
    """A padded batch, for a model that does not follow a mask, or whose window is shorter than all the branches."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None

    @property
    def cached(self) -> int:
        return self._mask.numel()

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        width = max(map(len, prompts))
        self._mask = self._tensor([[0] * (width - len(one)) + [1] * len(one) for one in prompts])
        return self._read([[0] * (width - len(one)) + one for one in prompts])

    def advance(self, parents: list[int], chains: list[list[int]]) -> torch.Tensor:
        """Of one token each."""
        if parents != list(range(len(self._mask))):
            self._cache.batch_select_indices(self._tensor(parents))
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        return self._read(chains)

    def _read(self, tokens: list[list[int]]) -> torch.Tensor:
        output = self._model(
            self._tensor(tokens),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -len(tokens[0]) :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        logits: torch.Tensor = output.logits[:, -1]
        return logits

    def _tensor(self, values: list[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._model.device)
