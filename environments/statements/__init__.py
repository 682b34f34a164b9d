"""Problem statements: the text that tells an agent a task's symptom without giving the fix or the hidden tests away.

Start at `writer`. It takes the opening from `commit_summary` and the names that the tests need from `required_names`,
and checks the result with `leaks` and `hidden_names`. `reproductions` cuts scripts out of the tests, `example_search`
runs them, and `examples` words those that hold. `revision` adds the linked issue, or has a model rewrite it all.
"""
