"""Add the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INDEXED_FIELDS = {
    "sources": [],
    "visits": ["source"],
    "retries": ["source"],
    "replies": [],
    "environments": ["declaration"],
    "tasks": ["source", "kind", "split", "fingerprint", "code"],
    "members": ["set"],
    "rejections": ["source", "reason"],
    "publications": ["set"],
    "baselines": [],
    "verifiers": ["task"],
    "quarantines": ["task"],
    "check_results": ["task"],
    "rollouts": ["task", "origin", "group"],
    "grades": ["task", "rollout"],
    "labels": ["task", "rollout"],
    "examinations": ["task"],
    "checkpoints": ["model"],
    "rewards": ["checkpoint"],
    "comparisons": [],
    "runs": [],
    "stages": ["run"],
    "iterations": ["run"],
}


def upgrade() -> None:
    """Create a table for each kind of record, with its indexed fields."""
    for name, fields in _INDEXED_FIELDS.items():
        op.create_table(
            name,
            sa.Column("seq", sa.Integer, primary_key=True),
            sa.Column("id", sa.Text, nullable=False, unique=True),
            *(sa.Column(field, sa.Text, index=True) for field in fields),
            sa.Column("body", sa.Text, nullable=False),
        )
