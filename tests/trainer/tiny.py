"""Sampling from a tiny model with random weights, and training it."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import torch
import transformers
from safetensors.torch import load_file

from swe_flywheel.infra.settings.training import ModelSettings
from swe_flywheel.trainer.job.steps import run_job
from swe_flywheel.trainer.job_folder import JobFolder, is_complete
from swe_flywheel.trainer.sampling.mismatch_check import draw_trial, trial_text
from swe_flywheel.trainer.sampling.protocol import Request
from tests.helpers import until

PROMPT = [5, 6, 7, 8]
TEMPERATURE = 0.6
END = 2


def write_architecture(name, folder):
    """Write a model with random weights: a multimodal one, or a mixture of experts with or without a shared expert."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(ModelSettings().name)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 64}
    text = {**sizes, "num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.05}
    text |= {"vocab_size": len(tokenizer), "eos_token_id": END, "max_position_embeddings": 1024}
    experts = {**text, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    torch.manual_seed(0)
    if name == "qwen3.5":
        text |= {"layer_types": ["linear_attention", "full_attention"], "head_dim": 256}
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
        vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 128}
        config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
        model = transformers.Qwen3_5ForConditionalGeneration(config)
    elif name == "qwen3-moe":
        model = transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**experts))
    else:
        config = transformers.Qwen2MoeConfig(**experts, shared_expert_intermediate_size=64)
        model = transformers.Qwen2MoeForCausalLM(config)
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def try_sampler(sampler, spec, path, load=None):
    """Hold a trial as the coordinator does, with the job on a thread. Return its scores."""
    folder = write_job(path, spec, [])
    weights = folder.trial_weights(folder.ask_for_trial(trial_text(sampler)))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(run_job, folder)
        until(lambda: is_complete(weights) or (job.done() and job.result()))
        try:
            (load or sampler.load)(weights)
            folder.write_trial_samples(draw_trial(sampler, spec.temperature))
        except BaseException:
            folder.write_trial_samples({"groups": []})
            raise
        job.result()
    return folder.scores()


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
