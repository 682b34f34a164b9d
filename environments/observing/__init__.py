"""Observed tests: a project's own tests, rewritten so that they report what they compute and expect nothing.

An observed test is a *script* (`scripts.py`): the body of a test without its expected values (`assertions.py`). It runs
in the place of that test, with its fixtures, under the project's own runner (`skeletons.py`).
`execution/run_observed.py` runs them.
"""
