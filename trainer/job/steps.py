"""The job's loop: wait for a batch, train on it, and publish the new weights."""

import time

from swe_flywheel.trainer.job.distributed import SINGLE_RANK, Ranks
from swe_flywheel.trainer.job.draft_learner import DraftLearner
from swe_flywheel.trainer.job.learner import Learner
from swe_flywheel.trainer.job_folder import Batch, DraftFit, JobFolder, StepMetrics

_POLL_SECONDS = 0.05


def run_job(folder: JobFolder, ranks: Ranks = SINGLE_RANK) -> None:
    """Score any pending trial, then take every step after the last finished one. Running it again resumes it."""
    spec = folder.spec()
    finished = folder.finished_steps()
    trial = folder.pending_trial()
    resume_from = folder.weights(finished) if finished else None
    learner = Learner(spec, resume_from, ranks)
    trains_draft = spec.objective == "draft" or spec.draft
    draft_learner = DraftLearner(spec, learner, resume_from, ranks) if trains_draft else None
    if trial:
        scores = learner.score_trial(trial)
        if ranks.is_first:
            folder.write_scores(scores)
    for step in range(finished + 1, spec.steps + 1):
        batch = _wait_for_batch(folder, step)
        metrics: StepMetrics | DraftFit
        if draft_learner and spec.objective == "draft":
            metrics = draft_learner.fit(batch)
        else:
            metrics = learner.update(batch)
            if draft_learner:
                metrics["draft_loss"] = draft_learner.update(batch, step)
            learner.save(folder.weights(step))
        if draft_learner:
            draft_learner.save(folder.weights(step))
        if ranks.is_first:
            folder.publish(step, metrics, spec.max_staleness)
            print(f"step {step}: {metrics}", flush=True)
        ranks.barrier()


def _wait_for_batch(folder: JobFolder, step: int) -> Batch:
    while (batch := folder.batch(step)) is None:
        time.sleep(_POLL_SECONDS)
    return batch
