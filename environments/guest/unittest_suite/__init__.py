"""The program `unittest`, which runs unittest's cases through the project's own entry point. Start at `main.py`."""
