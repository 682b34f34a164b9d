"""The program `suite`, which runs pytest, and its plugins. Start at `main.py`."""
