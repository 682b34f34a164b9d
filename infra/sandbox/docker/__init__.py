"""The back end that runs each command in a Docker container. Start at `sandbox.py`."""
