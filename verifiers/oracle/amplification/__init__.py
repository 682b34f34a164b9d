"""Amplified tests: the project's own tests, observed on other inputs with their fixtures and set-up intact.

`seeds.py` turns tests into scripts, `variations.py` varies those, `search.py` runs them on gold and on the starting
tree, and `evidence.py` decides what a patch can fairly be held to. Start at `search.py`.
"""
