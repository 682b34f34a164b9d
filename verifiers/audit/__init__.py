"""The audit: finding the wrong patches that a verifier passes, and the right ones that it fails.

It changes no verifier. Start at `stage.py`. `labelling.py` decides whether a rollout is correct, `probing.py` makes
rollouts whose label is known, and `report.py` turns the labels that contradict a verdict into findings and error rates.
`examination.py` labels passing patches before they are paid.
"""
