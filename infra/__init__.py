"""Settings, the store, sandboxes, servers and job launch. It imports no other layer. Start at `home.py`."""
