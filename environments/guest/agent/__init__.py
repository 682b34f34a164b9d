"""The programs that run what a model wrote: `turn` and `security`. Start at `shell_command.py`."""
