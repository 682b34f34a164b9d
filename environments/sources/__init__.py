"""Finding and fetching repositories."""
