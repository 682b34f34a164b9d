"""Sampling from a tiny model with random weights, and training it."""

import dataclasses

import torch
from safetensors.torch import load_file

from swe_flywheel.trainer.job.steps import run_job
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.sampling.protocol import Request

PROMPT = [5, 6, 7, 8]
TEMPERATURE = 0.6
END = 2


def sample(sampler, seeds, budget, prompt=PROMPT):
    return next(sampler.sample([Request(prompt, list(seeds), budget)], TEMPERATURE))


def batch_from(sampler, seed):
    """Sample a group of 32, and reward the replies that start with an even token."""
    samples = [
        {"tokens": reply.tokens, "logprobs": reply.logprobs, "advantage": 0.5 - reply.tokens[0] % 2}
        for reply in sample(sampler, range(seed, seed + 32), 6)
    ]
    return {"groups": [{"prompt": PROMPT, "samples": samples}]}


def write_job(path, spec, batches, **changes):
    """Write a job's folder, with a step for each batch and these changes to the spec."""
    folder = JobFolder(path)
    folder.write_spec(dataclasses.replace(spec, **{"steps": len(batches), **changes}))
    for step, batch in enumerate(batches, 1):
        folder.write_batch(step, batch)
    return folder


def last_weights(folder):
    (file,) = folder.weights(folder.finished_steps()).glob("*.safetensors")
    return load_file(file)


def train(folder, spec, batches, **changes):
    """Run or resume a job in this process, and return its last weights."""
    run_job(write_job(folder.path, spec, batches, **changes))
    return last_weights(folder)


def logprobs_of(model, prompt, tokens):
    """Score a reply by a plain forward pass, with no packing and no mask."""
    logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    return torch.log_softmax(logits / TEMPERATURE, -1)[range(len(tokens)), tokens]
