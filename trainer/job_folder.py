"""The folder through which the coordinator and a training job communicate, and the types of its files.

Files are written under a temporary name and then renamed, so a file that has its final name is complete.

job.json          coordinator: the job's settings
batches/N.json    coordinator: what step N trains on
sampling/N.json   coordinator: what its sampler measured while it sampled that batch
trial/asked.json  coordinator: asks the job for a trial when it starts
trial/NAME/       job: its weights with a made-up update, and last of all COMPLETE
trial/drawn.json  coordinator: samples from those weights
calibration.json  coordinator, once: the cost weights
curriculum.json   coordinator, once: the tasks, and how often each had been solved
tensorboard/      coordinator
weights/N/        job: the adapter or the model, any draft/, and last of all COMPLETE
states/N/         job, at an interval: its sharded checkpoint, and last of all COMPLETE
metrics/N.json    job: kept when old weights are removed
scores.json       job: its scores for the trial

The job imports this module, so it must not import pydantic or anything else of ours.
"""

import json
import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
OPTIMISER = "optimiser.pt"
"""The state of a draft's optimiser. An earlier release's unfinished job has one beside the weights too."""
DRAFT = "draft"
"""The subfolder, beside a model's weights, that holds its draft model."""
_COMPLETE = "COMPLETE"

Objective = Literal["supervised", "policy", "draft"]


@dataclass(frozen=True)
class JobSpec:
    """A job's settings, as stored in job.json. A new field needs a default, so that old folders still load."""

    objective: Objective
    model: str
    adapter: str | None
    """The folder of the weights to start from. If they are full weights they stay so, whatever `weights` says."""
    steps: int
    learning_rate: float
    lora_rank: int
    temperature: float
    max_importance_ratio: float
    seed: int
    weights: Literal["lora", "full"] = "lora"
    pack_tokens: int | None = None
    """None is 1024 on a CPU. On a GPU it is `context_tokens`, since one sequence may take that memory anyway."""
    gradient_checkpointing: bool | None = False
    """None turns it on for a GPU and off for a CPU."""
    max_staleness: int = 0
    """The weights of this many earlier steps are kept, since the sampler may be reading them."""
    precision: Literal["fp8", "nvfp4"] | None = None
    """Round the weights to this, as the sampler does."""
    fp8_attention: Literal["cache", "scores"] | None = None
    """Round the keys and values to FP8. With "scores", also the queries and the attention weights."""
    draft: str | None = None
    """The folder of a draft model to keep training beside the policy."""
    draft_tokens: int = 7
    fp8_truncates: bool = False
    """Round the keys and values toward zero, and not to the nearest value."""
    context_tokens: int = 32768
    compile: bool | None = None
    """None turns it on for a GPU and off for a CPU."""
    checkpoint_steps: int = 1
    """The state is saved every so many steps. A resumed job takes those since then again, from their batches."""


class Sample(TypedDict):
    """One rollout, as token ids."""

    tokens: list[int]
    """Everything that follows the prompt, tool output included."""
    mask: NotRequired[list[int]]
    """1 for each token that the policy sampled, and 0 for the others. If it is absent, all were sampled."""
    logprobs: NotRequired[list[float]]
    """The sampler's log-probabilities, for the sampled tokens only."""
    advantage: NotRequired[float]


class Group(TypedDict):
    """The samples that share a prompt."""

    prompt: list[int]
    samples: list[Sample]


class Batch(TypedDict):
    """What one step trains on."""

    groups: list[Group]
    notes: NotRequired[list[dict[str, Any]]]
    """The batch's `Reward` records, which the coordinator reads back when it resumes.

    The job only counts them, since a rollout may have several samples.
    """


class Trial(TypedDict):
    """The coordinator's request for a trial of its sampler."""

    name: str
    """A new one each time, since samplers know weights by their path."""
    text: list[int]


class TrialScores(TypedDict):
    """How well the trial's samples agree with the trainer's distribution. See `sampling/mismatch_check.py`."""

    tokens: int
    kl: float
    """Per token, between the sampler's log-probabilities and the trainer's."""
    evidence: list[tuple[float, float]]
    """Pairs of an exponent and the log-odds that the tokens came from the trainer's distribution to that power."""
    applied: NotRequired[float]
    """The share of the made-up update's effect that the sampler shows."""


class LossMetrics(TypedDict):
    """What the forward passes over one batch measured."""

    loss: float
    """Per rollout."""
    kl: float
    """Per token, between the sampler and the trainer."""
    entropy: float
    """Per token."""


class StepMetrics(LossMetrics):
    """What the job measured in one optimiser step."""

    gradient_norm: float
    """Before clipping. If it is 0, the weights did not change."""
    draft_loss: NotRequired[float]
    """Present if a draft model trains beside the policy."""


class DraftFit(TypedDict):
    """The outcome of a job that trains only a draft model."""

    draft_loss: float
    """The lowest loss on the held-out groups."""
    epochs: int
    plateau: bool
    """True if it stopped because that loss stopped falling, and false if it ran out of epochs."""


class SamplingMetrics(TypedDict, total=False):
    """What the sampler measured. A key is absent if this sampler does not measure it."""

    kv_share: float
    """The largest share of the KV cache that was in use."""
    kv_tokens: int
    """The most tokens that the KV cache held."""
    tokens_per_minute: float
    accepted_length: float
    """Tokens per speculative step. It counts the target model's own token, so a useless draft gives 1."""


def is_adapter(weights: Path) -> bool:
    """Return whether a folder holds a LoRA adapter, and not a whole model."""
    return (weights / ADAPTER_CONFIG).exists()


def model_files(weights: Path) -> list[Path]:
    """List the files of a step's folder that are needed to load the model, which leaves out the optimiser's state."""
    if is_adapter(weights):
        return [weights / ADAPTER_CONFIG, weights / ADAPTER_WEIGHTS]
    return sorted(path for path in weights.iterdir() if path.is_file() and path.name not in (OPTIMISER, _COMPLETE))


def mark_complete(folder: Path) -> None:
    """Mark a folder as wholly written. It is flushed first, or a loss of power could keep the marker and no more."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    (folder / _COMPLETE).touch()


def is_complete(folder: Path) -> bool:
    """Say whether a folder has been marked complete."""
    return (folder / _COMPLETE).exists()


class JobFolder:
    """Reads and writes the files of one job. Steps are numbered from 1."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensorboard = path / "tensorboard"

    def write_spec(self, spec: JobSpec) -> None:
        """Write the job's settings."""
        self._write("job.json", asdict(spec))

    def spec(self) -> JobSpec:
        """Read the job's settings."""
        return JobSpec(**self._read("job.json"))

    def compute_once(self, name: str, compute: Callable[[], object]) -> Any:
        """Return the content of NAME.json, writing the result of `compute` there first if it is missing.

        This is for what the coordinator works out before the first step, and must find unchanged when it resumes.
        """
        if self._read(f"{name}.json") is None:
            self._write(f"{name}.json", compute())
        return self._read(f"{name}.json")

    def calibration(self) -> Any:
        """Read the JSON of the job's `Calibration`, or None if it has not been measured yet."""
        return self._read("calibration.json")

    def ask_for_trial(self, text: list[int]) -> Trial:
        """Ask the job to hold a trial when it starts, and discard any earlier one."""
        (self.path / "scores.json").unlink(missing_ok=True)
        self.remove_trial()
        self._write("trial/asked.json", trial := Trial(name=secrets.token_hex(4), text=text))
        return trial

    def pending_trial(self) -> Trial | None:
        """Read the request for a trial, or None if there is none or it has been scored."""
        return None if self.scores() else self._read("trial/asked.json")

    def trial_weights(self, trial: Trial) -> Path:
        """Return the folder for a trial's weights."""
        return self.path / "trial" / trial["name"]

    def write_trial_samples(self, samples: Batch) -> None:
        """Write what the sampler has drawn from the trial's weights."""
        self._write("trial/drawn.json", samples)

    def trial_samples(self) -> Batch | None:
        """Read the trial's samples, or None if they have not been written yet."""
        samples: Batch | None = self._read("trial/drawn.json")
        return samples

    def remove_trial(self) -> None:
        """Delete all of a trial but its scores."""
        shutil.rmtree(self.path / "trial", ignore_errors=True)

    def write_scores(self, scores: TrialScores) -> None:
        """Write the trial's scores."""
        self._write("scores.json", scores)

    def scores(self) -> TrialScores | None:
        """Read the trial's scores, or None if the job has not written them yet."""
        scores: TrialScores | None = self._read("scores.json")
        return scores

    def write_batch(self, step: int, batch: Batch) -> None:
        """Write a step's batch, which lets the job take that step."""
        self._write(f"batches/{step}.json", batch)

    def batch(self, step: int) -> Batch | None:
        """Read a step's batch, or None if it has not been written yet."""
        batch: Batch | None = self._read(f"batches/{step}.json")
        return batch

    def write_sampling(self, step: int, metrics: SamplingMetrics) -> None:
        """Write what the sampler measured while it sampled a step's batch."""
        self._write(f"sampling/{step}.json", metrics)

    def sampling(self, step: int) -> SamplingMetrics:
        """Read what the sampler measured for a step. It is empty if nothing was written."""
        return self._read(f"sampling/{step}.json") or SamplingMetrics()

    def weights(self, step: int) -> Path:
        """Return the folder for the weights that a step produces."""
        return self.path / "weights" / str(step)

    def finished_steps(self) -> int:
        """Return the last step whose weights are complete, or 0."""
        return self._last_complete("weights")

    def publish(self, step: int, metrics: StepMetrics | DraftFit, earlier_kept: int = 0) -> None:
        """Write a step's metrics, mark its weights complete, and delete all but `earlier_kept` earlier weights."""
        self._write(f"metrics/{step}.json", metrics)
        mark_complete(self.weights(step))
        self._remove_before("weights", step - earlier_kept)

    def state(self, step: int) -> Path:
        """Return the folder for the job's state after a step."""
        return self.path / "states" / str(step)

    def last_state(self) -> int:
        """Return the last step whose state is complete, or 0."""
        return self._last_complete("states")

    def publish_state(self, step: int) -> None:
        """Mark a step's state complete, and delete the earlier ones."""
        mark_complete(self.state(step))
        self._remove_before("states", step)

    def remove_weights(self) -> None:
        """Delete every step's weights and state, once the job's checkpoint has been stored."""
        for kind in ("states", "weights"):
            shutil.rmtree(self.path / kind, ignore_errors=True)

    def has_metrics(self, step: int) -> bool:
        """Return whether the job has written a step's metrics."""
        return (self.path / f"metrics/{step}.json").exists()

    def metrics(self, step: int) -> StepMetrics:
        """Read the metrics of a finished step of a policy or supervised job."""
        metrics: StepMetrics = self._read(f"metrics/{step}.json")
        return metrics

    def draft_fit(self) -> DraftFit:
        """Read the outcome of a finished draft job, which has a single step."""
        fit: DraftFit = self._read("metrics/1.json")
        return fit

    def _last_complete(self, kind: str) -> int:
        return max((int(marker.parent.name) for marker in self.path.glob(f"{kind}/*/{_COMPLETE}")), default=0)

    def _remove_before(self, kind: str, step: int) -> None:
        for folder in self.path.glob(f"{kind}/*"):
            if int(folder.name) < step:
                shutil.rmtree(folder)

    def _write(self, name: str, document: object) -> None:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(document))
        os.replace(partial, path)

    def _read(self, name: str) -> Any:
        path = self.path / name
        return json.loads(path.read_text()) if path.exists() else None
