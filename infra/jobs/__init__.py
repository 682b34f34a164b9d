"""Launching a training job as a process, in a container or through a scheduler. Start at `launcher.py`."""
