"""The folder through which a coordinator and a training job talk. Whatever has its final name is whole.

job.json          the job's settings
batches/N.json    written by the coordinator
weights/N/        written by the job: the adapter, the optimiser's state, then COMPLETE
metrics/N.json    written by the job, and kept when old weights are removed
"""

import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_COMPLETE = "COMPLETE"


@dataclass(frozen=True)
class JobSpec:
    objective: Literal["supervised", "policy"]
    model: str
    adapter: str | None
    """The folder of the adapter to go on from."""
    steps: int
    learning_rate: float
    lora_rank: int
    temperature: float
    max_importance_ratio: float
    seed: int


class Sample(TypedDict):
    tokens: list[int]
    logprobs: NotRequired[list[float]]
    advantage: NotRequired[float]


class Group(TypedDict):
    prompt: list[int]
    samples: list[Sample]


class Batch(TypedDict):
    groups: list[Group]
    notes: NotRequired[list[dict[str, Any]]]
    """The coordinator's own, for when it resumes. The job does not read them."""


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write_spec(self, spec: JobSpec) -> None:
        self._write("job.json", asdict(spec))

    def spec(self) -> JobSpec:
        return JobSpec(**self._read("job.json"))

    def write_batch(self, step: int, batch: Batch) -> None:
        self._write(f"batches/{step}.json", batch)

    def batch(self, step: int) -> Batch | None:
        batch: Batch | None = self._read(f"batches/{step}.json")
        return batch

    def weights(self, step: int) -> Path:
        return self.path / "weights" / str(step)

    def finished_steps(self) -> int:
        return max((int(marker.parent.name) for marker in self.path.glob(f"weights/*/{_COMPLETE}")), default=0)

    def publish(self, step: int, metrics: dict[str, float]) -> None:
        """Mark a step's weights as whole, and remove the ones before."""
        self._write(f"metrics/{step}.json", metrics)
        (self.weights(step) / _COMPLETE).touch()
        for folder in self.path.glob("weights/*"):
            if int(folder.name) < step:
                shutil.rmtree(folder)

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
