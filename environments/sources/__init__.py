"""Sources: the repositories, folders and releases that tasks are mined from.

Start at `fetch`, which tells what kind of source a location is and reads its newest tree. `history` reads the commits
of a git source. `mining_log` records what mining did with each source, and `diagnostics` shows it to the user.
"""
