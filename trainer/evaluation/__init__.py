"""Evaluation of checkpoints on held-out tasks, and the policy that promotes them. Start at `heldout.py`."""
