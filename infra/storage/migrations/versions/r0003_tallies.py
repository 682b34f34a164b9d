"""Add running counts of what grows with training, so that `status` and `tasks list` need not read it."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_COUNTED = {
    "rollouts": ("rollouts.origin", "{row}.origin"),
    "labels": ("labels", "''"),
    "examinations": ("examinations.task/reached", "{row}.task || '/' || json_extract({row}.body, '$.reached')"),
}
"""By table: the tally's name, and the value that a row counts under."""


def upgrade() -> None:
    """Create the table `tallies`, count the existing rows, and add the triggers that keep it up to date."""
    op.create_table(
        "tallies",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, primary_key=True),
        sa.Column("total", sa.Integer, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        return _add_postgresql_triggers()
    for table, (name, value) in _COUNTED.items():
        op.execute(f"INSERT INTO tallies SELECT '{name}', {value.format(row=table)}, count(*) FROM {table} GROUP BY 2")
        for event, row, step in (("insert", "new", 1), ("delete", "old", -1)):
            op.execute(
                f"CREATE TRIGGER tally_{table}_{event} AFTER {event} ON {table} BEGIN"
                f" INSERT INTO tallies VALUES ('{name}', {value.format(row=row)}, {step})"
                " ON CONFLICT (name, value) DO UPDATE SET total = total + excluded.total; END"
            )


def _add_postgresql_triggers() -> None:
    """Add the triggers in PostgreSQL. No earlier format was ever kept there, so there are no rows to count."""
    for table, (name, value) in _COUNTED.items():
        # Not by a cast to JSON, which would refuse a NUL or a lone surrogate anywhere in the body.
        value = value.replace(
            "json_extract({row}.body, '$.reached')", "(strpos({row}.body, '\"reached\": true') > 0)::int"
        )
        op.get_bind().exec_driver_sql(
            f"CREATE FUNCTION tally_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            f" INSERT INTO tallies VALUES ('{name}', {value.format(row='new')}, 1)"
            " ON CONFLICT (name, value) DO UPDATE SET total = tallies.total + 1; RETURN NULL; END $$"
        )
        op.execute(f"CREATE TRIGGER tally AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION tally_{table}()")
