"""What is learned about a gold tree by running it, before any patch is graded against it.

Start at `measurement`, which finds the tests that gold passes reliably and what they cost, and returns a `Baseline`.
It is helped by `first_run`, `unstable_tests` and `lost_tests`. Grading reaches a baseline through `gold_context`, which
also hands out the tree's speed-up `plan`. That is made by `plan_calibration` and held by `plan_cache`.
"""
