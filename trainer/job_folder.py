"""The folder through which a coordinator and a training job talk. Whatever has its final name is whole.

job.json          the job's settings
batches/N.json    written by the coordinator
weights/N/        written by the job: the adapter or the model, the optimiser's state, any draft/, then COMPLETE
metrics/N.json    written by the job, and kept when old weights are removed
sampling/N.json   written by the coordinator: what its sampler measured
trial.json        written by the coordinator: samples for the job to score when it starts
scores.json       written by the job, for them
calibration.json  written by the coordinator, once
curriculum.json   the same: the tasks, and what was known of each
tensorboard/      written by the coordinator
"""

import json
import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
OPTIMISER, DRAFT, _COMPLETE = "optimiser.pt", "draft", "COMPLETE"
Objective = Literal["supervised", "policy", "draft"]


@dataclass(frozen=True)
class JobSpec:
    objective: Objective
    model: str
    adapter: str | None
    """The folder of the weights to go on from. Full ones stay full, whatever `weights` says."""
    steps: int
    learning_rate: float
    lora_rank: int
    temperature: float
    max_importance_ratio: float
    seed: int
    weights: Literal["lora", "full"] = "lora"
    pack_tokens: int = 1024
    gradient_checkpointing: bool | None = False
    """None means on a GPU."""
    max_staleness: int = 0
    """The weights of this many earlier steps are kept, since the sampler may be reading them."""
    precision: Literal["fp8", "nvfp4"] | None = None
    fp8_attention: Literal["cache", "scores"] | None = None
    draft: str | None = None
    """The folder of a draft that goes on learning beside the policy."""
    draft_tokens: int = 7
    fp8_truncates: bool = False


class Sample(TypedDict):
    tokens: list[int]
    """All that follows the prompt."""
    mask: NotRequired[list[int]]
    """1 for each token that the policy sampled. Without it, all were."""
    logprobs: NotRequired[list[float]]
    """The sampler's, for those tokens alone."""
    advantage: NotRequired[float]


class Group(TypedDict):
    prompt: list[int]
    samples: list[Sample]


class Batch(TypedDict):
    groups: list[Group]
    notes: NotRequired[list[dict[str, Any]]]
    """The coordinator's own, for when it resumes. The job does not read them."""


class TrialScores(TypedDict):
    tokens: int
    kl: float
    evidence: list[tuple[float, float]]
    """For each sharpness, the logarithm of the odds that the tokens came from the distribution to that power."""


def is_adapter(weights: Path) -> bool:
    return (weights / ADAPTER_FILES[0]).exists()


def model_files(weights: Path) -> list[Path]:
    """What a checkpoint keeps of a step's folder."""
    if is_adapter(weights):
        return [weights / name for name in ADAPTER_FILES]
    return sorted(path for path in weights.iterdir() if path.is_file() and path.name not in (OPTIMISER, _COMPLETE))


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.events = path, path / "tensorboard"

    def write_spec(self, spec: JobSpec) -> None:
        self._write("job.json", asdict(spec))

    def spec(self) -> JobSpec:
        return JobSpec(**self._read("job.json"))

    def once(self, name: str, work: Callable[[], object]) -> Any:
        """What the coordinator works out before the first step, and must find the same when it resumes."""
        if self._read(f"{name}.json") is None:
            self._write(f"{name}.json", work())
        return self._read(f"{name}.json")

    def calibration(self) -> Any:
        return self._read("calibration.json")

    def write_trial(self, trial: Batch) -> None:
        (self.path / "scores.json").unlink(missing_ok=True)
        self._write("trial.json", trial)

    def open_trial(self) -> Batch | None:
        return None if self.scores() else self._read("trial.json")

    def write_scores(self, scores: TrialScores) -> None:
        self._write("scores.json", scores)

    def scores(self) -> TrialScores | None:
        scores: TrialScores | None = self._read("scores.json")
        return scores

    def write_batch(self, step: int, batch: Batch) -> None:
        self._write(f"batches/{step}.json", batch)

    def batch(self, step: int) -> Batch | None:
        batch: Batch | None = self._read(f"batches/{step}.json")
        return batch

    def write_sampling(self, step: int, figures: dict[str, float]) -> None:
        self._write(f"sampling/{step}.json", figures)

    def sampling(self, step: int) -> dict[str, float]:
        return dict(self._read(f"sampling/{step}.json") or {})

    def weights(self, step: int) -> Path:
        return self.path / "weights" / str(step)

    def finished_steps(self) -> int:
        return max((int(marker.parent.name) for marker in self.path.glob(f"weights/*/{_COMPLETE}")), default=0)

    def publish(self, step: int, metrics: dict[str, float], earlier_kept: int = 0) -> None:
        """Mark a step's weights as whole, and remove old ones."""
        self._write(f"metrics/{step}.json", metrics)
        # Or a lost machine could leave the marker and not the weights.
        for path in filter(Path.is_file, self.weights(step).rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        (self.weights(step) / _COMPLETE).touch()
        for folder in self.path.glob("weights/*"):
            if int(folder.name) < step - earlier_kept:
                shutil.rmtree(folder)

    def has_metrics(self, step: int) -> bool:
        return (self.path / f"metrics/{step}.json").exists()

    def metrics(self, step: int) -> dict[str, float]:
        return dict(self._read(f"metrics/{step}.json"))

    def _write(self, name: str, document: object) -> None:
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_text(json.dumps(document))
        os.replace(path.with_suffix(".partial"), path)

    def _read(self, name: str) -> Any:
        path = self.path / name
        return json.loads(path.read_text()) if path.exists() else None
