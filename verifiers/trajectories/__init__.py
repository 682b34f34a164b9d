"""Read what an agent did from its trajectory, and flag the steps in which it cheated. Start at `parsing.py`."""
