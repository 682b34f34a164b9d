"""The in-process transformers sampler."""
