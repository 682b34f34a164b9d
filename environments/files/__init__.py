"""File trees, diffs, git, and what kind of file a path is."""
