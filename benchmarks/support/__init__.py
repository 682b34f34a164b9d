"""Code that the benchmarks import. Nothing here is run as a command.

Every benchmark uses `reporting`, and those that train a model use `lab`. `contenders`, `samples` and `throughput` serve
the grading benchmark, `trials` the verifier benchmark, `rules` the learning benchmark and `delaying` the serving one.
"""
