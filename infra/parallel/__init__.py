"""Spreading a stage's work over threads or a Dask cluster. Start at `fanout.py`."""
