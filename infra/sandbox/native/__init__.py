"""The back end that runs each command in Linux namespaces, with no daemon. Start at `sandbox.py`."""
