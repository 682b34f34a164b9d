"""The torch code that the job and the samplers share: loading, scoring, quantizing, and the draft model.

Start at `logprobs`, which scores the sequences that `packing` lays out. The job imports this package, so it may import
nothing of ours but `job_folder`. Every use of another package's private names belongs in `internals`.
"""
