"""The job's loop: wait for a batch, train on it, and publish the new weights."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from swe_flywheel.trainer.job.distributed import SINGLE_RANK, Ranks
from swe_flywheel.trainer.job.draft_learner import DraftLearner
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job.trial import (
    agreement,
    applied_share,
    made_up_update,
    reported_logprobs,
    trainer_logprobs,
)
from swe_flywheel.trainer.job_folder import DraftFit, JobFolder, StepMetrics, Trial, is_complete, mark_complete

T = TypeVar("T")
_POLL_SECONDS = 0.05


def run_job(folder: JobFolder, ranks: Ranks = SINGLE_RANK) -> None:
    """Hold any trial that is asked for, then take every step after the last finished one. Running it again resumes."""
    spec = folder.spec()
    finished, saved, trial = ranks.from_first((folder.finished_steps(), folder.last_state(), folder.pending_trial()))
    learner = Learner(spec, ranks)
    if spec.objective != "draft":
        _catch_up(learner, folder, saved, finished)
    trains_draft = spec.objective == "draft" or spec.draft
    resume_from = folder.weights(finished) if finished else None
    draft_learner = DraftLearner(spec, learner, resume_from, ranks) if trains_draft else None
    if trial:
        _hold_trial(learner, folder, trial)
    for step in range(finished + 1, spec.steps + 1):
        batch = _wait_for(partial(folder.batch, step))
        metrics: StepMetrics | DraftFit
        if draft_learner and spec.objective == "draft":
            metrics = draft_learner.fit(batch)
        else:
            metrics = learner.update(batch)
            if draft_learner:
                metrics["draft_loss"] = draft_learner.update(batch, step)
            learner.save_weights(folder.weights(step), exactly=step == spec.steps)
        if draft_learner:
            draft_learner.save(folder.weights(step))
        _leave_gpu_to_sampler(ranks)
        if ranks.is_first:
            folder.publish(step, metrics, spec.max_staleness)
            print(f"step {step}: {metrics}", flush=True)
        if step % spec.checkpoint_steps == 0:  # The sampler is at work again meanwhile.
            _save_state(learner, folder, step)
        ranks.barrier()


def _catch_up(learner: Learner, folder: JobFolder, saved: int, finished: int) -> None:
    """Load the last saved state, and take again the finished steps that follow it."""
    if saved:
        learner.load_state(folder.state(saved))
    for step in range(saved + 1, finished + 1):
        learner.update(_wait_for(partial(folder.batch, step)))
        if learner.ranks.is_first:
            print(f"step {step} was taken again", flush=True)
    if finished > saved:
        _save_state(learner, folder, finished)


def _save_state(learner: Learner, folder: JobFolder, step: int) -> None:
    if step < learner.spec.steps:
        learner.save_state(folder.state(step))
        if learner.ranks.is_first:
            folder.publish_state(step)


def _hold_trial(learner: Learner, folder: JobFolder, trial: Trial) -> None:
    """Publish weights with a made-up update, and score what the sampler draws from them, with and without it."""
    weights = folder.trial_weights(trial)
    # If this job published them before it died, the sampler may be reading them.
    is_published = learner.ranks.from_first(is_complete(weights))
    with made_up_update(learner, trial["text"]):
        if not is_published:
            learner.save_weights(weights)
        _leave_gpu_to_sampler(learner.ranks)
        if learner.ranks.is_first:
            mark_complete(weights)
        samples = _wait_for(folder.trial_samples)
        updated = trainer_logprobs(learner, samples)
    reported, (original,) = reported_logprobs(learner, samples), trainer_logprobs(learner, samples, [1.0])
    scores = agreement(reported, updated)
    scores["applied"] = applied_share(reported, updated[0], original)
    _leave_gpu_to_sampler(learner.ranks)
    if learner.ranks.is_first:
        folder.write_scores(scores)


def _leave_gpu_to_sampler(ranks: Ranks) -> None:
    """Give back the memory that torch has cached, on every rank, before the sampler is told to go on."""
    torch.cuda.empty_cache()
    ranks.barrier()


def _wait_for(read: Callable[[], T | None]) -> T:
    while (content := read()) is None:
        time.sleep(_POLL_SECONDS)
    return content
