"""Agents: what a model is shown of a task, and how its replies become commands and a patch.

Start at `episode`, which has the `Agent` protocol and the turn loop. `shell` and `edit` implement the protocol, and
`factory` chooses between them. `external_prompts` and `patch_extraction` serve other trainers.
"""
