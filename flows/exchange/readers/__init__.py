"""Reads the tasks and rollouts that other tools made.

Start at `format_detection`, which tells what a path holds. `foreign_tasks` admits the tasks among it.
"""
