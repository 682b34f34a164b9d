"""The `torchrun` process. `python -m swe_flywheel.trainer.job` still works."""
