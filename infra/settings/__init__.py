"""The typed settings, and reading them from `flywheel.toml`. Start at `sections.py`."""
