"""Coverage-guided generation of inputs for the oracle. It runs in a sandbox, on gold.

Start at `main`, which explains the search. `messages` has its request and reply, `branch_tracer` runs a call,
`call_parts` splits one up, the three `*_mutators` vary it, and `input_validity` rates how far a variation strays.
"""
