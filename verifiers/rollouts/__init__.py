"""Rollouts: stored attempts at a task, with their grades and labels.

Start at `batch_grading.py`, which grades and stores them. `submissions.py` does so for patches from outside,
`success.py` says which rollouts count as solved, and `task_history.py` gathers all that is known about one task's.
`error_rates.py` grades labelled patches without storing them.
"""
