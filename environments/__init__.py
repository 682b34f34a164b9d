"""Everything from a repository to raw test outcomes: sources, builds, test runners, candidate tasks and statements.

Start at `records.py`, which defines what this layer stores. The stage that mines tasks is `verifiers.mining`, since
admitting a task grades patches. Its docstring gives the way from a source to a task.
"""
