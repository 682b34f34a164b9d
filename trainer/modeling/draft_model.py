"""A DSpark draft (arXiv 2607.05147), with the names and the arithmetic of vLLM's `Qwen3DSparkModel`.

A parallel backbone reads the target's hidden states and gives a block of positions in one pass. A Markov head makes
each depend on the token before, and a confidence head says how likely each is to be accepted. The embeddings and the
output head are the target's.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from transformers.models.qwen3 import modeling_qwen3 as qwen3

_MARKOV_RANK, _LAYERS_READ, _TARGET_LAYERS_PER_LAYER = 64, 3, 16
_WEIGHTS = "model.safetensors"


class Vocabulary(NamedTuple):
    """The target's own matrices."""

    embeddings: torch.Tensor
    head: torch.Tensor


def config_for(target: Any, block: int) -> Any:
    """It never reads the last layer, whose output transformers normalises and vLLM does not."""
    depth, heads = target.num_hidden_layers, target.num_attention_heads
    return transformers.Qwen3Config(
        architectures=["Qwen3DSparkModel"],
        vocab_size=target.vocab_size,
        hidden_size=target.hidden_size,
        intermediate_size=2 * target.hidden_size,
        num_hidden_layers=max(1, depth // _TARGET_LAYERS_PER_LAYER),
        num_attention_heads=heads,
        num_key_value_heads=getattr(target, "num_key_value_heads", None) or heads,
        head_dim=getattr(target, "head_dim", None) or target.hidden_size // heads,
        max_position_embeddings=target.max_position_embeddings,
        target_layer_ids=sorted({max(0, depth - 2) * (one + 1) // _LAYERS_READ for one in range(_LAYERS_READ)}),
        mask_token_id=target.vocab_size - 1,
        block_size=block,
        markov_rank=_MARKOV_RANK,
        enable_confidence_head=True,
        confidence_head_with_markov=True,
    )


class DSpark(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, width, rank = config, config.hidden_size, config.markov_rank
        config._attn_implementation = "sdpa"
        self.fc = nn.Linear(width * len(config.target_layer_ids), width, bias=False)
        self.hidden_norm, self.norm = (qwen3.Qwen3RMSNorm(width, config.rms_norm_eps) for _ in range(2))
        self.layers: Any = nn.ModuleList(qwen3.Qwen3DecoderLayer(config, at) for at in range(config.num_hidden_layers))
        self.rotary = qwen3.Qwen3RotaryEmbedding(config)
        before, after = nn.Embedding(config.vocab_size, rank), nn.Linear(rank, config.vocab_size, bias=False)
        self.markov_head = nn.ModuleDict({"markov_w1": before, "markov_w2": after})
        self.confidence_head = nn.ModuleDict({"proj": nn.Linear(width + rank, 1)})
        nn.init.zeros_(after.weight)

    @classmethod
    def load(cls, folder: Path) -> "DSpark":
        draft = cls(transformers.Qwen3Config.from_pretrained(folder))
        draft.load_state_dict(load_file(folder / _WEIGHTS))
        return draft

    def save(self, folder: Path) -> None:
        self.config.save_pretrained(folder)
        save_file({name: one.cpu() for name, one in self.state_dict().items()}, folder / _WEIGHTS, {"format": "pt"})

    def features(self, hidden_states: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """From the target's pass over one sequence, a row for each token."""
        return torch.cat([hidden_states[layer + 1][0] for layer in self.config.target_layer_ids], dim=-1)

    def context(self, features: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """For each token, every layer's key and value."""
        states = self.hidden_norm(self.fc(features.to(self.fc.weight.dtype)))
        shape, turns, pairs = (len(states), -1, self.config.head_dim), self.rotary(states, positions[None]), []
        for attention in (layer.self_attn for layer in self.layers):
            keys = attention.k_norm(attention.k_proj(states).view(shape))[None]
            keys = qwen3.apply_rotary_pos_emb(keys, keys, *turns, unsqueeze_dim=2)[0][0]
            values = attention.v_proj(states).view(shape)
            pairs.append(torch.stack([keys.to(values.dtype), values], dim=1))
        return torch.stack(pairs, dim=1)

    def blocks(
        self, context: torch.Tensor, sees: torch.Tensor, anchors: torch.Tensor, words: Vocabulary
    ) -> torch.Tensor:
        """A block for each anchor, which is the token after those that it `sees`. Place `k` predicts `k + 1` ahead."""
        size, cache = self.config.block_size, transformers.DynamicCache()
        tokens = nn.functional.pad(anchors[:, None], (0, size - 1), value=self.config.mask_token_id)
        positions = sees.sum(dim=1, keepdim=True) + torch.arange(size, device=sees.device)
        own = torch.eye(len(anchors), dtype=torch.bool, device=sees.device).repeat_interleave(size, dim=1)
        mask = torch.cat([sees, own], dim=1).repeat_interleave(size, dim=0)[None, None]
        states = words.embeddings[tokens.view(1, -1)].to(self.fc.weight.dtype)
        turns = self.rotary(states, positions.view(1, -1))
        for at, layer in enumerate(self.layers):
            keys, values = context[:, at].permute(1, 2, 0, 3)
            cache.update(keys[None], values[None], at)
            states = layer(states, attention_mask=mask, position_embeddings=turns, cache=cache)
        hidden: torch.Tensor = self.norm(states).view(len(anchors), size, -1)
        return hidden

    def base_logits(self, hidden: torch.Tensor, words: Vocabulary) -> torch.Tensor:
        return nn.functional.linear(hidden.to(words.head.dtype), words.head)

    def after(self, hidden: torch.Tensor, previous: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Given the token before each place: what to add to its logits, and the log-odds that it is accepted."""
        embedded = self.markov_head["markov_w1"](previous)
        odds = self.confidence_head["proj"](torch.cat([hidden.detach(), embedded.detach()], dim=-1))
        return self.markov_head["markov_w2"](embedded), odds[..., 0]
