"""Add frozen sets."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Create the table `freezes`."""
    op.create_table(
        "freezes",
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("set", sa.Text, index=True),
        sa.Column("body", sa.Text, nullable=False),
    )
