"""Hardening: making a verifier's next version, which passes more right patches and fewer wrong ones.

Start at `revision.py`, which works the version out. `gate.py` decides whether it stands, `stage.py` runs both over a
set of tasks, and `manual_edits.py` makes the versions that a person asks for. `renewal/` first brings a task
up to date that an earlier release stored.
"""
