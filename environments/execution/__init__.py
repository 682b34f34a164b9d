"""Running things in a built environment."""
