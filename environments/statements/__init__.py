"""Writing problem statements."""
