"""Checkpoints: the weights that a home keeps, and which of them is promoted. Start at `registry`."""
