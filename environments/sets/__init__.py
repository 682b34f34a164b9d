"""Sets of tasks: which tasks belong to one, how they are balanced and split, and how a set is published.

Start at `membership`. `quotas` and `splits` hold the rules that mining follows, and `publish` writes a set as a
dataset once it passes the `quality_gate`. `benchmarks` keeps some repositories from being published or trained on.
"""
