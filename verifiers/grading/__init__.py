"""Grading: one patch and one verifier version in, a verdict out.

Start at `grader.py`, which reads in the order that a patch travels. `task_context.py` holds what is fixed for a task,
`check_schedule.py` decides which checks still have to run, `check_runner.py` runs them, `selective_run.py` narrows the
tests, and `confirmation.py` makes sure that a failure is the patch's fault.
"""
