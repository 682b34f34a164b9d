"""The coordinator's side of any job: its folder, its launch, and the checkpoint that it leaves."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_seed
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.jobs.launcher import launched
from swe_flywheel.infra.jobs.process import Starter
from swe_flywheel.trainer.checkpoints.drafts import find_draft, keep_draft
from swe_flywheel.trainer.checkpoints.registry import adapter_folder, keep_weights
from swe_flywheel.trainer.job_folder import JobFolder, JobSpec, Objective, is_adapter
from swe_flywheel.trainer.records import Checkpoint, Reward
from swe_flywheel.trainer.sampling.capabilities import attention_of, cache_truncates

_JOB = "swe_flywheel.trainer.job"


def prepare_job(home: Home, name: str, start: Checkpoint, objective: Objective, steps: int) -> JobFolder:
    options, adapter, supervised = home.settings.training, adapter_folder(home, start), objective == "supervised"
    if adapter and not is_adapter(adapter) and options.weights == "lora":
        raise InputError(f'the checkpoint {start.id} has full weights; set training.weights = "full" to train it')
    serving = home.settings.serving
    learns = objective == "policy" and serving.speculation == "draft" and serving.draft_online
    spec = JobSpec(
        objective=objective,
        model=start.model,
        adapter=str(adapter) if adapter else None,
        steps=steps,
        learning_rate=options.warm_start_learning_rate if supervised else options.learning_rate,
        lora_rank=options.lora_rank,
        temperature=1.0 if supervised else home.settings.model.temperature,
        max_importance_ratio=options.max_importance_ratio,
        seed=stable_seed(name),
        weights=options.weights,
        pack_tokens=options.pack_tokens,
        gradient_checkpointing=options.gradient_checkpointing,
        max_staleness=0 if supervised else options.max_staleness,
        precision=serving.precision if serving.qat else None,
        fp8_attention=attention_of(home.settings) if serving.qat else None,
        fp8_truncates=cache_truncates(home.settings),
        draft=str(draft) if learns and (draft := find_draft(home, start)) else None,
        draft_tokens=serving.draft_tokens,
    )
    folder = JobFolder(home.folder("jobs", name))
    folder.write_spec(spec)
    return folder


@contextmanager
def running_job(home: Home, folder: JobFolder, on_pool: Starter | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that waits until a step is done. Step 0 is the scoring of the sampler's trial."""
    spec = folder.spec()
    inputs = [Path(name) for name in (spec.model, spec.adapter, spec.draft) if name and Path(name).is_absolute()]
    with launched(_JOB, folder.path, home.settings.launcher, inputs, on_pool) as wait_until:
        yield lambda step: wait_until(lambda: folder.finished_steps() >= step if step else not folder.pending_trial())


def store_checkpoint(
    home: Home, folder: JobFolder, start: Checkpoint, kind: Literal["warm start", "rl"], rewards: Sequence[Reward] = ()
) -> Checkpoint:
    weights = folder.weights(folder.finished_steps())
    checkpoint = keep_weights(home, folder.path.name, start, kind, weights)
    keep_draft(home, checkpoint.id, weights)
    home.store.add(*rewards, checkpoint)
    shutil.rmtree(weights.parent)
    return checkpoint
