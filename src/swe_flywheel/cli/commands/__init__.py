"""The commands and their options, by group. Their docstrings are their help. `cli/main.py` lists the groups."""
