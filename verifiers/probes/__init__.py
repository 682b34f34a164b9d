"""Generators of probes: patches that we construct to test a verifier. They only edit trees, and run nothing.

`cheats.py` makes patches that are wrong by construction, `near_misses.py` patches that are probably wrong, and
`rewrites.py` patches that are right. Start at `audit/probing.py`, which grades and labels them.
"""
