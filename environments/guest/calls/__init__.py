"""The program `calls`, which runs sealed checks and oracle inputs, and the program `imports`. Start at `main.py`."""
