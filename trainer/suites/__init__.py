"""The suites that judge a model by more than its solve rate: behaviour, censorship and framing. Start at `run.py`."""
