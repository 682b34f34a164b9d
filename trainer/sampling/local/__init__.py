"""The sampler that runs a model in this process, through transformers. Start at `sampler`."""
