"""The coordinator's side of training: sampling and grading rollouts, rewards, and feeding a job with batches.

Start at `loop`. The process that updates the weights is in `trainer.job`.
"""
