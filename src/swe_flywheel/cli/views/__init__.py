"""Prints each command's result when `--json` is not given. Modules mirror `cli/commands/`, and share `output.py`."""
