"""Static analysis of Python source."""
