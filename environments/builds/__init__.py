"""From a tree to an installed environment: detecting its recipe, building it in a sandbox, and keeping the build.

Start at `provisioning.py`, which gets its recipes from `recipe_detection.py` and its builds from `builder.py`.
"""
