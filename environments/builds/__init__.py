"""From a tree to an installed environment."""
