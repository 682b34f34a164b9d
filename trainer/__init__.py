"""The agent, the sampler, rewards, the training job, checkpoints and evaluation."""
