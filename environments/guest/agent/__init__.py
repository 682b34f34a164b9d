"""Programs that run a model's work."""
