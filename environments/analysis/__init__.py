"""Static analysis of Python source. Nothing here runs a project's code.

Start at `syntax`, which parses source and finds its functions. `changed_code` and `function_diff` describe what a patch
changes, `mutations` makes mutants with `mutation_operators`, `slicing` cuts runnable calls out of tests, and `excerpts`
quotes tests for statements.
"""
