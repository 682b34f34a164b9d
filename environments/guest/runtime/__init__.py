"""What all guest programs share: their table, their messages, warm starts, services and system packages.

Start at `programs.py`.
"""
