"""Two layouts in which a model continues many prompts a token at a time, with samples that branch off each other."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch


class Decoder(Protocol):
    """Both methods return the logits of each row's next token."""

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor: ...

    def advance(self, parents: list[int], tokens: list[int]) -> torch.Tensor:
        """Each new row is one of the last rows with a token more."""


class Branches:
    """One sequence holds every token once, and a mask shows each row its own. Nothing is padded or copied."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        device = self._model.device
        read = [self._model(torch.tensor([one], device=device), use_cache=True, logits_to_keep=1) for one in prompts]
        self._cache = read[0].cache
        for output in read[1:]:
            for index, layer in enumerate(output.cache.layers):
                if layer.is_initialized:
                    self._cache.update(layer.keys, layer.values, index)
        lengths = torch.tensor([len(one) for one in prompts], device=device)
        self._sees = torch.eye(len(prompts), dtype=torch.bool, device=device).repeat_interleave(lengths, dim=1)
        return torch.cat([output.logits[:, -1] for output in read])

    def advance(self, parents: list[int], tokens: list[int]) -> torch.Tensor:
        device, before = self._model.device, self._sees[parents]
        self._sees = torch.cat([before, torch.eye(len(tokens), dtype=torch.bool, device=device)], dim=1)
        logits: torch.Tensor = self._model(
            torch.tensor([tokens], device=device),
            attention_mask=self._sees[None, None],
            position_ids=before.sum(dim=1)[None],
            cache=self._cache,
            use_cache=True,
        ).logits
        return logits[0]


class Rows:
    """A padded batch, for a model that does not follow a mask, or whose window is shorter than all the branches."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None

    def begin(self, prompts: Sequence[list[int]]) -> torch.Tensor:
        width = max(map(len, prompts))
        self._mask = self._tensor([[0] * (width - len(one)) + [1] * len(one) for one in prompts])
        return self._read([[0] * (width - len(one)) + one for one in prompts])

    def advance(self, parents: list[int], tokens: list[int]) -> torch.Tensor:
        if parents != list(range(len(self._mask))):
            self._cache.batch_select_indices(self._tensor(parents))
        self._mask = torch.nn.functional.pad(self._mask[parents], (0, 1), value=1)
        return self._read([[token] for token in tokens])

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
