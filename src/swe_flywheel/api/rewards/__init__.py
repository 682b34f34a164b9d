"""What other trainers use: grading from Python, a dataset of prompts, a reward function for TRL, and workspaces.

Start at `grading.py`. `Flywheel` and the HTTP service both call these modules, with a `Home`.
"""
