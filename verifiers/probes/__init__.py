"""Generators of patches whose label is known."""
