"""The programs `build`, which installs an environment, and `bytecode`. Start at `main.py`."""
