"""The coordinator's side of training."""
