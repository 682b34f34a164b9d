"""Decides whether a patch meets its task's overlays, which are requirements beyond the fix.

Start at `static_checks`, which has every overlay that reading the patch decides. `regression_test` has the one that
needs a run of the tests.
"""
