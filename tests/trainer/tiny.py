"""Sampling from a tiny model with random weights, and training it."""

import dataclasses

import torch
from safetensors.torch import load_file

from swe_flywheel.trainer.job import __main__ as job
from swe_flywheel.trainer.job_folder import JobFolder
from swe_flywheel.trainer.sampling.protocol import Request

PROMPT, TEMPERATURE, END = [5, 6, 7, 8], 0.6, 2


def sample(sampler, seeds, budget, prompt=PROMPT):
    return next(sampler.sample([Request(prompt, list(seeds), budget)], TEMPERATURE))


def batch_from(sampler, seed):
    """Rewards the replies that start with an even token."""
    drawn = sample(sampler, range(seed, seed + 32), 6)
    samples = [{"tokens": one.tokens, "logprobs": one.logprobs, "advantage": 0.5 - one.tokens[0] % 2} for one in drawn]
    return {"groups": [{"prompt": PROMPT, "samples": samples}]}


def laid_out(path, spec, batches, **changes):
    folder = JobFolder(path)
    folder.write_spec(dataclasses.replace(spec, **{"steps": len(batches), **changes}))
    for step, batch in enumerate(batches, 1):
        folder.write_batch(step, batch)
    return folder


def last_weights(folder):
    (file,) = folder.weights(folder.finished_steps()).glob("*.safetensors")
    return load_file(file)


def run(folder, spec, batches, **changes):
    job.run(laid_out(folder.path, spec, batches, **changes))
    return last_weights(folder)


def logprobs_of(model, prompt, tokens):
    """With no packing and no mask."""
    logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    return torch.log_softmax(logits / TEMPERATURE, -1)[range(len(tokens)), tokens]
