"""Reads a patch before anything runs: builds the tree that is graded, and finds attempts to cheat.

Start at `patch_filter`. `cheat_detection` applies the rules about cheating, which are in the other modules. Which
changes are graded is decided in `environments/guest/rules/screening.py`.
"""
