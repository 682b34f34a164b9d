"""The code that runs inside every sandbox, on Python 3.8 with only the standard library. Start at `supervisor.py`.

Only the modules in `supervisor.MODULES` or `supervisor.SESSION_MODULES` are shipped to a sandbox.
"""
