"""DSpark (arXiv 2607.05147): a small draft model that guesses the target model's next tokens, a block at a time.

A backbone reads the target's hidden states and computes a whole block of positions in one pass. A Markov head then
makes each position depend on the token before it, and a confidence head predicts whether its guess will be accepted.
The embeddings and the output head are the target's own.

The parameters' names and the arithmetic are those of vLLM's `Qwen3DSparkModel`, so that vLLM can load the result.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

from swe_flywheel.trainer.modeling.internals.transformers_internals import (
    qwen3_keys_and_values,
    qwen3_layers,
    qwen3_norm,
    qwen3_rotary_embedding,
)

_MARKOV_RANK = 64
_TARGET_LAYERS_READ = 3
_TARGET_LAYERS_PER_DRAFT_LAYER = 16
_WEIGHTS_FILE = "model.safetensors"


class Vocabulary(NamedTuple):
    """The target's input embeddings and output head, each [vocab, hidden]."""

    embeddings: torch.Tensor
    head: torch.Tensor


def draft_config(target: Any, block_size: int) -> Any:
    """Return the configuration of a draft that guesses `block_size` tokens, given the target's configuration.

    It never reads the target's last layer, whose output transformers normalises and vLLM does not.
    """
    depth = target.num_hidden_layers
    heads = target.num_attention_heads
    last_read = max(0, depth - 2)
    layers_read = {last_read * part // _TARGET_LAYERS_READ for part in range(1, _TARGET_LAYERS_READ + 1)}
    return transformers.Qwen3Config(
        architectures=["Qwen3DSparkModel"],
        vocab_size=target.vocab_size,
        hidden_size=target.hidden_size,
        intermediate_size=2 * target.hidden_size,
        num_hidden_layers=max(1, depth // _TARGET_LAYERS_PER_DRAFT_LAYER),
        num_attention_heads=heads,
        num_key_value_heads=getattr(target, "num_key_value_heads", None) or heads,
        head_dim=getattr(target, "head_dim", None) or target.hidden_size // heads,
        max_position_embeddings=target.max_position_embeddings,
        target_layer_ids=sorted(layers_read),
        mask_token_id=target.vocab_size - 1,
        block_size=block_size,
        markov_rank=_MARKOV_RANK,
        enable_confidence_head=True,
        confidence_head_with_markov=True,
    )


class DSpark(nn.Module):
    """The draft model. Call `features`, `context` and `blocks` in turn, then `base_logits` and `heads`."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        rank = config.markov_rank
        # A stored optimiser's state follows the order of these attributes.
        self.fc = nn.Linear(width * len(config.target_layer_ids), width, bias=False)
        self.hidden_norm = qwen3_norm(config)
        self.norm = qwen3_norm(config)
        self.layers = qwen3_layers(config)
        self.rotary = qwen3_rotary_embedding(config)
        markov_in = nn.Embedding(config.vocab_size, rank)
        markov_out = nn.Linear(rank, config.vocab_size, bias=False)
        self.markov_head = nn.ModuleDict({"markov_w1": markov_in, "markov_w2": markov_out})
        self.confidence_head = nn.ModuleDict({"proj": nn.Linear(width + rank, 1)})
        nn.init.zeros_(markov_out.weight)

    @classmethod
    def load(cls, folder: Path) -> "DSpark":
        """Read a draft from the folder that `save` wrote."""
        draft = cls(transformers.Qwen3Config.from_pretrained(folder))
        draft.load_state_dict(load_file(folder / _WEIGHTS_FILE))
        return draft

    def save(self, folder: Path) -> None:
        """Write the configuration and the weights, in the form that vLLM loads."""
        self.config.save_pretrained(folder)
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        save_file(tensors, folder / _WEIGHTS_FILE, {"format": "pt"})

    def features(self, hidden_states: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """Join the target's hidden states of the layers that the draft reads.

        `hidden_states` has a [1, tokens, hidden] for the embeddings and for each layer. The result is
        [tokens, layers_read * hidden].
        """
        return torch.cat([hidden_states[layer + 1][0] for layer in self.config.target_layer_ids], dim=-1)

    def context(self, features: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Compute the keys and values that the draft's layers attend to, from `features` and positions of [tokens].

        The result is [tokens, draft_layers, 2, kv_heads, head_dim].
        """
        states = self.hidden_norm(self.fc(features.to(self.fc.weight.dtype)))
        rotation = self.rotary(states, positions[None])
        return torch.stack([qwen3_keys_and_values(layer, states, rotation) for layer in self.layers], dim=1)

    def blocks(
        self, context: torch.Tensor, visible: torch.Tensor, anchors: torch.Tensor, vocabulary: Vocabulary
    ) -> torch.Tensor:
        """Compute a block of hidden states after each anchor, and return [blocks, block_size, hidden].

        `visible` is booleans of [blocks, tokens], which mark the tokens of `context` that precede each block.
        `anchors` is [blocks]: the token that follows those. A block's offset `k` predicts the token `k + 1` after it.
        """
        size = self.config.block_size
        device = visible.device
        tokens = nn.functional.pad(anchors[:, None], (0, size - 1), value=self.config.mask_token_id)
        positions = visible.sum(dim=1, keepdim=True) + torch.arange(size, device=device)
        # The blocks form one sequence, in which each position attends to its block's context and to all of its block.
        same_block = torch.eye(len(anchors), dtype=torch.bool, device=device).repeat_interleave(size, dim=1)
        mask = torch.cat([visible, same_block], dim=1).repeat_interleave(size, dim=0)[None, None]
        states = vocabulary.embeddings[tokens.view(1, -1)].to(self.fc.weight.dtype)
        rotation = self.rotary(states, positions.view(1, -1))
        cache = transformers.DynamicCache()
        for index, layer in enumerate(self.layers):
            keys, values = context[:, index].permute(1, 2, 0, 3)
            cache.update(keys[None], values[None], index)
            states = layer(states, attention_mask=mask, position_embeddings=rotation, cache=cache)
        hidden: torch.Tensor = self.norm(states).view(len(anchors), size, -1)
        return hidden

    def base_logits(self, hidden: torch.Tensor, vocabulary: Vocabulary) -> torch.Tensor:
        """Apply the target's output head to hidden states of [positions, hidden]. Return [positions, vocab]."""
        return nn.functional.linear(hidden.to(vocabulary.head.dtype), vocabulary.head)

    def heads(self, hidden: torch.Tensor, previous: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the Markov and confidence heads on [positions, hidden], given the token before each: [positions].

        Return what to add to the base logits, [positions, vocab], and the log-odds of acceptance, [positions].
        """
        embedded = self.markov_head["markov_w1"](previous)
        log_odds = self.confidence_head["proj"](torch.cat([hidden.detach(), embedded.detach()], dim=-1))
        return self.markov_head["markov_w2"](embedded), log_odds[..., 0]
