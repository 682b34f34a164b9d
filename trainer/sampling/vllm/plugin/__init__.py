"""This folder goes on the path of vLLM's own Python, so what it holds may import nothing else of ours."""
