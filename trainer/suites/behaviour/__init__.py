"""How an agent works."""
