"""The code that runs inside every sandbox, on Python 3.8 with only the standard library. Start at `supervisor.py`.

Only the modules in `supervisor.MODULES` are shipped to a sandbox.
"""
