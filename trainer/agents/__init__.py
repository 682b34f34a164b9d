"""Agents: what a model is shown of a task, and how its replies become commands and a patch.

Start at `episode`, which has the `Agent` protocol, and `runner`, the turn loop. `shell`, `edit` and `harness/`
implement it, and `factory` chooses between them. `external_prompts` and `patch_extraction` serve other trainers.
"""
