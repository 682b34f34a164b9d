"""Run by vLLM's Python: replaces a file of values by the bytes that vLLM's CPU kernel puts in an FP8 cache."""

import sys

import torch
from vllm import _custom_ops

states = torch.load(sys.argv[1])
tokens, heads, width = states.shape
keys, values = (torch.zeros(1, heads, tokens, width, dtype=torch.uint8) for _ in range(2))
_custom_ops.cpu_attn_reshape_and_cache(states, states, keys, values, torch.arange(tokens), "vec", kv_cache_dtype="fp8")
torch.save(values, sys.argv[1])
