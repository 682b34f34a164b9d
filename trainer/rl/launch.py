"""The coordinator's steps for any kind of job: prepare its folder, launch it, and store its checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.launcher import WaitUntil, launch_job
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.trainer.checkpoints.drafts import find_draft, keep_draft
from swe_flywheel.trainer.checkpoints.registry import keep_weights, weights_folder
from swe_flywheel.trainer.job_folder import JobFolder, JobSpec, Objective, is_adapter
from swe_flywheel.trainer.records import Checkpoint, Reward
from swe_flywheel.trainer.sampling.capabilities import cache_truncates, fp8_attention_mode
from swe_flywheel.trainer.sampling.factory import rest_open_sampler

JOB_MODULE = "swe_flywheel.trainer.job"
_FULL_CHECKPOINT_STEPS = 10


def prepare_job(home: Home, job_id: str, start: Checkpoint, objective: Objective, steps: int) -> JobFolder:
    """Make a job's folder, or reopen it, and write its spec from the home's settings."""
    options = home.settings.training
    serving = home.settings.serving
    weights = weights_folder(home, start)
    if weights and not is_adapter(weights) and options.weights == "lora":
        raise InputError(f'the checkpoint {start.id} has full weights; set training.weights = "full" to train it')
    is_supervised = objective == "supervised"
    trains_draft = objective == "policy" and serving.speculation == "draft" and serving.draft_online
    draft = find_draft(home, start) if trains_draft else None
    spec = JobSpec(
        objective=objective,
        model=start.model,
        adapter=str(weights) if weights else None,
        steps=steps,
        learning_rate=options.warm_start_learning_rate if is_supervised else options.learning_rate,
        lora_rank=options.lora_rank,
        temperature=1.0 if is_supervised else home.settings.model.temperature,
        max_importance_ratio=options.max_importance_ratio,
        seed=stable_seed(job_id),
        weights=options.weights,
        pack_tokens=options.pack_tokens,
        gradient_checkpointing=options.gradient_checkpointing,
        context_tokens=home.settings.model.longest_context,
        compile=options.compile,
        checkpoint_steps=options.checkpoint_steps or (1 if options.weights == "lora" else _FULL_CHECKPOINT_STEPS),
        max_staleness=0 if is_supervised else options.max_staleness,
        precision=serving.precision if serving.qat else None,
        fp8_attention=fp8_attention_mode(home.settings) if serving.qat else None,
        fp8_truncates=cache_truncates(home.settings),
        draft=str(draft) if draft else None,
        draft_tokens=serving.draft_tokens,
    )
    folder = JobFolder(home.folder("jobs", job_id))
    folder.write_spec(spec)
    return folder


class RunningJob(NamedTuple):
    """A job that is started again if it dies while it is waited for."""

    folder: JobFolder
    wait_until: WaitUntil

    def wait_for_step(self, step: int) -> None:
        """Wait until a step is finished."""
        self.wait_until(lambda: self.folder.finished_steps() >= step)


@contextmanager
def running_job(home: Home, folder: JobFolder, on_pool: Starter | None = None) -> Iterator[RunningJob]:
    """Run the job for the length of the block."""
    rest_open_sampler()
    spec = folder.spec()
    inputs = [Path(name) for name in (spec.model, spec.adapter, spec.draft) if name and Path(name).is_absolute()]
    with launch_job(JOB_MODULE, folder.path, home.settings.launcher, inputs, on_pool) as wait_until:
        yield RunningJob(folder, wait_until)


def store_checkpoint(
    home: Home, folder: JobFolder, start: Checkpoint, kind: Literal["warm start", "rl"], rewards: Sequence[Reward] = ()
) -> Checkpoint:
    """Store a finished job's last weights as a checkpoint, with its draft and rewards, and delete the job's copies."""
    weights = folder.weights(folder.finished_steps())
    checkpoint = keep_weights(home, folder.path.name, start, kind, weights)
    keep_draft(home, checkpoint.id, weights)
    home.store.add(*rewards, checkpoint)
    folder.remove_weights()
    return checkpoint
