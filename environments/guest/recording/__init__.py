"""Records the calls that tests make into a project, as snippets that run without the tests. It runs in a sandbox.

Start at `plugin`, which traces each test. `frames` turns a running call or assertion into source, `value_source` does
so for a value, and `call_sequence` cuts the snippets. `messages` has the form of the result.
"""
