"""Samplers, which generate tokens: in this process (`local`), through vLLM (`vllm`), or from an endpoint.

Start at `protocol`, which they all implement. `factory` chooses one and opens it.
"""
