"""The records that the trainer layer stores: checkpoints, the rewards that trained them, and promotion decisions."""

from typing import Literal

from swe_flywheel.infra.settings.training import Effort, Hint
from swe_flywheel.infra.storage.records import Record, Value, table


class Checkpoint(Record):
    """A base model, or weights that a job trained from one."""

    table = table("checkpoints", "model")
    model: str
    """The base model's name or folder. Any other checkpoint is a LoRA adapter on it, or full weights for it."""
    kind: Literal["base", "warm start", "rl"]
    parent: str | None = None
    """The checkpoint that its job started from."""
    weights: str | None = None
    """The SHA-256 of its weight files."""


class Reward(Record):
    """The reward and advantage that training used for one rollout. Regrading the rollout does not change it."""

    table = table("rewards", "checkpoint")
    checkpoint: str
    """The checkpoint that the job produced."""
    rollout: str
    task: str
    group: str
    step: int
    verifier_version: int
    effort: Effort
    success: int
    cost: float
    cost_weight: float
    """The lambda in `reward = success - lambda * cost`."""
    reward: float
    trainable_tokens: int
    advantage: float
    proved_wrong: bool = False
    """Its patch passed, and `success` is 0 because an examination proved it wrong."""


class Reason(Value):
    """The outcome of one rule of the promotion policy."""

    rule: str
    met: bool
    detail: str


class Comparison(Record):
    """A paired comparison of two checkpoints on held-out tasks, and whether the candidate was promoted."""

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
    """If true, this rolls back the latest promotion that had not been rolled back."""
