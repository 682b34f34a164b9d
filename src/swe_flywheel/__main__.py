"""Runs the command line as `python -m swe_flywheel`."""

from swe_flywheel.cli.main import main

main()
