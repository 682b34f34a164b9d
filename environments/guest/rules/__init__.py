"""Pure rules that the host, the sandbox and exported images share, so that each has one definition.

Start at `ids.py` for test ids and `paths.py` for which files are the verifier's.
"""
