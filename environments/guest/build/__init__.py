"""Building an environment."""
