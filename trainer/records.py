"""What this layer stores."""

from typing import Literal

from swe_flywheel.infra.settings.schema import Effort, Hint
from swe_flywheel.infra.storage.store import Record, Value, table


class Checkpoint(Record):
    table = table("checkpoints", "model")
    model: str
    """The base model's name or folder. Any other checkpoint is a LoRA adapter on it, or full weights for it."""
    kind: Literal["base", "warm start", "rl"]
    parent: str | None = None
    weights: str | None = None
    """A hash of them."""


class Reward(Record):
    """What training used for one rollout. It stands even if the rollout is regraded."""

    table = table("rewards", "checkpoint")
    checkpoint: str
    """The one that the job wrote."""
    rollout: str
    task: str
    group: str
    step: int
    verifier_version: int
    effort: Effort
    success: int
    cost: float
    cost_weight: float
    """The recipe's lambda."""
    reward: float
    trainable_tokens: int
    advantage: float


class Reason(Value):
    """What one rule of the promotion policy found."""

    rule: str
    met: bool
    detail: str


class Comparison(Record):
    """A paired held-out comparison, and the promotion that it decided."""

    table = table("comparisons")
    candidate: str
    incumbent: str
    model: str
    hint: Hint
    tasks: int
    candidate_solve_rate: float | None
    incumbent_solve_rate: float | None
    p_value: float
    promoted: bool
    reasons: tuple[Reason, ...] = ()
    undoes: bool = False
    """It takes back the latest promotion that still stood."""
