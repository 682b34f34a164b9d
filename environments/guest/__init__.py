"""The programs that run inside a sandbox, on its interpreter, which may be Python 3.8.

They import nothing else of ours. In a sandbox this package is named `flywheel_guest`, so all its imports of itself are
relative import statements, from which the host also learns which modules to send. Start at `runtime/programs.py`, which
lists the programs, and `runtime/messages.py`, which has their requests and replies.
"""
