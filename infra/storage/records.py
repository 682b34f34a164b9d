"""The base classes of everything that the store holds. Each layer defines its own in its `records.py`."""

from typing import Any, ClassVar, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

metadata = sa.MetaData()


class Value(BaseModel):
    """Immutable data that is stored inside a record."""

    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        """Return a copy with these fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


class Record(Value):
    """One row of a table. Adding an id that is already there changes nothing, which makes stages idempotent."""

    table: ClassVar[sa.Table]
    id: str


def table(name: str, *indexed: str) -> sa.Table:
    """Define a table of records. The `indexed` fields are copied out of the JSON body, so that they can be searched."""
    return sa.Table(
        name,
        metadata,
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        *(sa.Column(field, sa.Text, index=True) for field in indexed),
        sa.Column("body", sa.Text, nullable=False),
    )
