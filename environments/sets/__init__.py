"""Task sets, splits and publishing."""
