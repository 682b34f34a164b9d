"""Verifiers: the checks that decide whether a patch solves a task, and the stages that make and improve them.

`mining` admits a task and writes its first verifier. `grading` turns a patch into a verdict, and `rollouts` stores
attempts with their grades and labels. `audit` looks for wrong verdicts, with `probes` and the `oracle`, and
`hardening` makes the next verifier version from what it found. Start at `grading/grader.py`.
"""
