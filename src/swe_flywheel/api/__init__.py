"""The Python API, and the reward service that offers part of it over HTTP.

Start at `flywheel.py`: `Flywheel` has one method for each command. A method calls `flows/commands.py` if it needs
Prefect, and otherwise a lower layer, or a module here that combines several. `rewards/` holds what other trainers use.
`results.py` gathers the types that the methods return.
"""
