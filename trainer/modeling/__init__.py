"""Torch code that the job and the samplers share."""
