"""The trainer layer: it samples rollouts from a model, trains the model on their rewards, and evaluates it.

Start at `rl/loop.py`, the coordinator. It runs `agents` against a sampler from `sampling`, and passes batches through
`job_folder` to `job`, the process that updates the weights. `modeling` is the torch code that the job and the samplers
share, `checkpoints` keeps the results, and `evaluation` and `suites` decide whether one is promoted.
"""
