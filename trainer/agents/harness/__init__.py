"""The `command` agent: someone else's harness, run in the sandbox, which reaches the policy through a gateway.

Start at `agent`. `gateway` serves the two APIs, and `chat` has the form that both are converted to.
"""
