"""Running things in a built environment: tests, single calls, and an agent's shell commands.

Start at `run_tests.py`. `run_calls.py` is its counterpart for sealed checks. `selection.py`, `preloading.py` and
`bytecode_cache.py` make repeated runs faster.
"""
