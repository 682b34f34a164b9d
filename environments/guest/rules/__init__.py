"""Pure rules that the host and the sandbox share, so that each has one definition.

Start at `ids.py` for test ids and `paths.py` for which files are the verifier's.
"""
