"""A model of Qwen3's architecture with random weights, and batches like a shell agent's. Nothing is downloaded."""

import math
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import peft
import tokenizers
import torch
import transformers

from swe_flywheel.trainer.job_folder import Batch, Group, Sample
from swe_flywheel.trainer.modeling.loading import default_device

_TURNS = 20
_SAMPLED_SHARE = 0.3
"""Of each turn. The rest is the output of tools."""


class Scale(NamedTuple):
    """The size of a model, and of the episodes that it trains on."""

    config: dict[str, int]
    context: int
    lora_rank: int

    def with_layers(self, layers: int) -> "Scale":
        """Return the same scale with another depth."""
        return self._replace(config=self.config | {"num_hidden_layers": layers})


def _config(vocabulary: int, hidden: int, inner: int, layers: int, heads: int, head_size: int) -> dict[str, int]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 4,
        "head_dim": head_size,
    }


QWEN3_4B = Scale(_config(151936, 2560, 9728, layers=36, heads=32, head_size=128), context=32768, lora_rank=32)
TINY = Scale(_config(256, 32, 64, layers=2, heads=4, head_size=16), context=256, lora_rank=4)


def write_model(scale: Scale, folder: Path) -> Path:
    """Write a model with its tokenizer to `folder`, and return the folder of an adapter for it that is not zero."""
    torch.manual_seed(0)
    config = transformers.Qwen3Config(
        **scale.config, tie_word_embeddings=True, max_position_embeddings=scale.context, eos_token_id=0
    )
    with torch.device(default_device()):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    rank = scale.lora_rank
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    adapted = peft.get_peft_model(model, lora)
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.002)
    adapter = folder.with_name(f"{folder.name}-adapter")
    adapted.save_pretrained(adapter, save_embedding_layers=False)
    return adapter


def _tokenizer() -> Any:
    words = tokenizers.models.WordLevel({"<end>": 0, "<word>": 1}, unk_token="<word>")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words), eos_token="<end>")


def agent_batch(scale: Scale, seed: int, samples: int = 8) -> Batch:
    """Make one group. Its prompt is about a tenth of the context, and its first episode fills the context.

    The others' lengths are log-uniform from a sixteenth of what the prompt leaves to all of it.
    """
    rng = Random(seed)
    vocabulary = scale.config["vocab_size"]
    prompt = rng.choices(range(vocabulary), k=int(scale.context * rng.uniform(0.08, 0.12)))

    def episode(length: int) -> Sample:
        mask = [int(index * _TURNS / length % 1 < _SAMPLED_SHARE) for index in range(length)]
        logprobs = [-math.log(vocabulary)] * sum(mask)
        tokens = rng.choices(range(vocabulary), k=length)
        return Sample(tokens=tokens, mask=mask, logprobs=logprobs, advantage=rng.uniform(-1, 1))

    shares = [1.0, *(16 ** -rng.random() for _ in range(samples - 1))]
    room = scale.context - len(prompt)
    return Batch(groups=[Group(prompt=prompt, samples=[episode(int(room * share)) for share in shares])])


def sequence_lengths(batch: Batch) -> list[int]:
    """Return the length of each episode, with its prompt."""
    return [len(group["prompt"]) + len(sample["tokens"]) for group in batch["groups"] for sample in group["samples"]]


def model_flops(scale: Scale, batch: Batch) -> float:
    """Count the arithmetic of an adapter's step, with each prompt read once and nothing recomputed.

    A frozen matrix is used once in each direction. Attention costs twice as much backward as forward.
    """
    config = scale.config
    hidden, layers, head_size = config["hidden_size"], config["num_hidden_layers"], config["head_dim"]
    width = config["num_attention_heads"] * head_size
    matrices = hidden * (2 * width + 2 * config["num_key_value_heads"] * head_size + 3 * config["intermediate_size"])

    def reading(tokens: int) -> int:
        return layers * (4 * matrices * tokens + 6 * width * tokens**2)

    flops = 0
    for group in batch["groups"]:
        prompt = len(group["prompt"])
        flops += reading(prompt)
        for sample in group["samples"]:
            flops += reading(prompt + len(sample["tokens"])) - reading(prompt)
            flops += 4 * hidden * config["vocab_size"] * sum(sample["mask"])
    return flops
