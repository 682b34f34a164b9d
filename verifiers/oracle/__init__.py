"""The oracle: differential testing of a patch against gold, on inputs that no test has.

Start at `differential.py`, which compares them. `seeds.py` gathers calls from the tests and docs, `fuzzer.py` varies
them, `inputs.py` ranks and runs the results, and `expectations.py` decides what a patch must do on each.
`amplification/` does the same with whole tests, and `drawing.py` takes from both. `forgery.py` judges a set of checks.
"""
