"""The training job: `python -m swe_flywheel.trainer.job FOLDER`. It knows only its folder."""

import argparse
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import peft
import torch
from torch.nn.utils.rnn import pad_sequence

from swe_flywheel.trainer.job_folder import Batch, Group, JobFolder, JobSpec
from swe_flywheel.trainer.losses import Loss, policy_loss, supervised_loss
from swe_flywheel.trainer.models import load_model

_MAX_GRADIENT_NORM = 1.0
_OPTIMISER = "optimiser.pt"


def run(folder: JobFolder) -> None:
    """Goes on from the last whole step, so running it again resumes it."""
    spec, done = folder.spec(), folder.finished_steps()
    model = _trainable(spec, str(folder.weights(done)) if done else spec.adapter)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=spec.learning_rate, weight_decay=0.0)
    if done:
        optimiser.load_state_dict(torch.load(folder.weights(done) / _OPTIMISER, weights_only=True))
    for step in range(done + 1, spec.steps + 1):
        while (batch := folder.batch(step)) is None:
            time.sleep(0.05)
        metrics = accumulate(model, spec, batch)
        metrics["gradient_norm"] = float(
            torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM, error_if_nonfinite=True)
        )
        if metrics["gradient_norm"]:  # Momentum would move the weights on a batch that says nothing.
            optimiser.step()
        optimiser.zero_grad()
        model.save_pretrained(folder.weights(step), save_embedding_layers=False)
        torch.save(optimiser.state_dict(), folder.weights(step) / _OPTIMISER)
        folder.publish(step, metrics)
        print(f"step {step}: {metrics}", flush=True)


def _trainable(spec: JobSpec, adapter: str | None) -> Any:
    """In evaluation mode: dropout would make it another distribution than the sampler's."""
    model = load_model(spec.model)
    if adapter:
        return peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
    torch.manual_seed(spec.seed)
    rank = spec.lora_rank
    options = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, options).eval()


def accumulate(model: Any, spec: JobSpec, batch: Batch) -> dict[str, float]:
    """Add the batch's gradient to the model's, a group at a time."""
    samples = [sample for group in batch["groups"] for sample in group["samples"]]
    total = kl = 0.0
    for group in batch["groups"]:
        loss = _group_loss(model, spec, group)
        (loss.value / len(samples)).backward()
        total, kl = total + loss.value.item() / len(samples), kl + loss.kl
    return {"loss": total, "kl": kl / max(1, sum(len(sample["tokens"]) for sample in samples))}


def _group_loss(model: Any, spec: JobSpec, group: Group) -> Loss:
    samples = group["samples"]

    def padded(rows: list[list[Any]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(row, device=model.device) for row in rows], batch_first=True)

    distinct = list(dict.fromkeys(tuple(sample["tokens"]) for sample in samples))
    logprobs = token_logprobs(model, group["prompt"], padded(list(map(list, distinct))), spec.temperature)
    logprobs = logprobs[[distinct.index(tuple(sample["tokens"])) for sample in samples]]
    mask = padded([[True] * len(sample["tokens"]) for sample in samples])
    if spec.objective == "supervised":
        return supervised_loss(logprobs, mask)
    advantages = torch.tensor([sample["advantage"] for sample in samples], device=model.device)
    sampled = padded([sample["logprobs"] for sample in samples])
    return policy_loss(logprobs, sampled, advantages, mask, spec.max_importance_ratio)


def token_logprobs(model: Any, prompt: list[int], tokens: torch.Tensor, temperature: float) -> torch.Tensor:
    """Of each row of `tokens` after the prompt. Padding comes last, so no real token attends to it."""
    if len(tokens) == 1:
        whole = torch.cat([tokens.new_tensor([prompt]), tokens[:, :-1]], dim=1)
        logits = model(input_ids=whole, use_cache=False, logits_to_keep=tokens.shape[1]).logits
    else:
        # The prompt is read once for the whole group, and the gradient flows back through its cache.
        read = model(input_ids=tokens.new_tensor([prompt]), use_cache=True, logits_to_keep=1)
        logits, cache = read.logits.expand(len(tokens), -1, -1), read.cache
        cache.batch_repeat_interleave(len(tokens))
        if tokens.shape[1] > 1:
            logits = torch.cat([logits, model(input_ids=tokens[:, :-1], cache=cache).logits], dim=1)
    return torch.log_softmax(logits.float() / temperature, dim=-1).gather(-1, tokens[..., None])[..., 0]


def _exit_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--attached", action="store_true", help="end when standard input closes")
    arguments = parser.parse_args()
    if arguments.attached:
        threading.Thread(target=_exit_at_end_of_input, daemon=True).start()
    run(JobFolder(arguments.folder))


if __name__ == "__main__":
    main()
