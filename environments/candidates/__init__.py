"""Candidates: pairs of a starting tree and a gold tree that may become tasks. Nothing here runs them.

Start at `commits`, which makes a candidate from two trees or from a commit. `synthetic` and `model_bugs` make them by
breaking working code. `verifiers.mining` admits or rejects them, for the reasons that `rejections` lists.
"""
