"""Renewal: bringing a task up to date whose baseline was measured by earlier rules, as a part of its next version.

Start at `measuring.py`, which measures gold again. Before that, `trees.py` removes the credentials from the task's
trees, and `builds.py` says which environment it should have. `verifier.py` fits the verifier to the outcome.
"""
