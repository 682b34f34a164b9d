"""The sampler that uses vLLM servers, ours or the user's. Start at `sampler`."""
