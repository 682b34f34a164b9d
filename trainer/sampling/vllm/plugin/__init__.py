"""The code that runs inside vLLM, and with it every use of vLLM's private Python names. Start at `flywheel_delayer`.

This folder goes on the path of vLLM's own Python. So a file's name is its import name, and it may import nothing of
ours. `tests/trainer/sampling/vllm/test_internals.py` fails if a new vLLM moves a name that is used here.
"""
