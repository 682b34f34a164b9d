"""Evaluation of checkpoints on held-out tasks. Start at `heldout.py`."""
