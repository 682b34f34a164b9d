"""Running a test suite."""
