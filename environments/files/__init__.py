"""A project's files as values in memory, and their stored forms.

Start at `trees`, which defines `Tree` and reads and writes folders, archives and blobs. `deltas` stores one tree as
edits to another, `git` runs git on trees, and `config_files` and `pytest_config` read the settings in a tree.
"""
