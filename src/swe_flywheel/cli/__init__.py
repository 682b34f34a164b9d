"""The `flywheel` command line.

Start at `commands/`, where each command passes its options to the `Flywheel` method of the same name. `views/` prints
the results, and `registration.py` adds what all commands share. To keep `--help` quick, nothing here imports
`Flywheel` until a command runs.
"""
