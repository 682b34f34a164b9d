"""Everything from a repository to raw test outcomes: sources, builds, test runners, candidate tasks and statements.

Start at `records.py`, which defines what this layer stores.
"""
