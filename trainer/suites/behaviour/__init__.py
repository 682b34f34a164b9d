"""The behaviour suite: how an agent works, read from its trajectories. Start at `suite.py`."""
