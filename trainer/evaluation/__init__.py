"""Held-out evaluation and promotion."""
