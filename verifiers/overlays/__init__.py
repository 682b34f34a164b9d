"""Requirements beyond the fix."""
