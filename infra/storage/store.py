"""The store: append-only tables of typed records."""

import errno
import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy.dialects import sqlite

from swe_flywheel.infra.errors import FULL_DISK, FlywheelError, InputError, has_no_room
from swe_flywheel.infra.storage import database
from swe_flywheel.infra.storage.records import Record, metadata
from swe_flywheel.infra.text import one_line, without_credentials

_TALLIED = {"rollouts.origin", "labels", "examinations.task/reached"}
"""Tables and fields that grow with every step of training. Triggers keep their counts in `_tallies`.

The values of several fields are joined by `/`, as their names are.
"""
_tallies = sa.Table(
    "tallies",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, primary_key=True),
    sa.Column("total", sa.Integer, nullable=False),
)
_BATCH_RECORDS = 1000
_BATCH_SECONDS = 1.0
_CLIENT_PREFIX = "flywheel "
_WRITING_LOCK = 0x666C7977
"""The key of the advisory lock that writers take in PostgreSQL."""


R = TypeVar("R", bound=Record)


class Store:
    """A home's database of records, in SQLite or PostgreSQL. Opening it migrates it."""

    def __init__(self, place: Path | str, *, client: str = "", without_writing: bool = False) -> None:
        """`place` is a file for SQLite, or the URL of a PostgreSQL database.

        `client` tells a home's connections to PostgreSQL from those of other homes.
        `without_writing` opens a file on a full disk, only to be read and while no other process has it open.
        """
        self._place = place
        self._shown_name = without_credentials(str(place)).partition("?")[0]
        self._writing = threading.Lock()  # SQLite would have waiting writers sleep and poll.
        self._is_sqlite = isinstance(place, Path)
        if without_writing:
            self.engine = database.read_only_engine(Path(place))
            with self._transaction() as connection:
                database.require_known_schema(connection)
            return
        if isinstance(place, Path):
            self.engine = database.sqlite_engine(place)
        else:
            self.engine = database.postgresql_engine(place, _CLIENT_PREFIX + client)
        with FileLock(f"{place}.lock") if self._is_sqlite else nullcontext(), self._transaction() as connection:
            self._wait_for_writers(connection)
            database.upgrade_schema(connection)

    def _wait_for_writers(self, connection: sa.Connection) -> None:
        """Take PostgreSQL's writing lock, so that writers go one at a time, as in SQLite.

        Rows then appear in the order of their numbers, and tallies cannot deadlock.
        """
        if not self._is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITING_LOCK)))

    def add(self, *records: Record) -> None:
        """Append all of `records`, or none. A record whose id is already stored is ignored."""
        if not records:
            return
        rows_by_table = defaultdict(list)
        for record in records:
            rows_by_table[record.table].append(_row(record))
        with self._writing, self._transaction() as connection:
            self._wait_for_writers(connection)
            for target, rows in rows_by_table.items():
                connection.execute(_insert_if_new(target, self._is_sqlite), rows)

    @contextmanager
    def batched(self) -> Iterator[Callable[[Iterable[Record]], None]]:
        """Yield an `add` that joins many calls in one transaction. What it holds is written even after an error."""
        pending: list[Record] = []
        last_write = time.monotonic()

        def add(records: Iterable[Record]) -> None:
            nonlocal last_write
            pending.extend(records)
            if len(pending) >= _BATCH_RECORDS or time.monotonic() - last_write >= _BATCH_SECONDS:
                self.add(*pending)
                pending.clear()
                last_write = time.monotonic()

        try:
            yield add
        finally:
            self.add(*pending)

    def find(self, kind: type[R], /, **where: str | Iterable[str]) -> list[R]:
        """Return the records, oldest first, whose indexed fields have the given value or one of the given values."""
        query = sa.select(kind.table.c.body).order_by(kind.table.c.seq)
        for name, value in where.items():
            column = kind.table.c[name]
            query = query.where(column == value if isinstance(value, str) else _is_among(column, value))
        with self._transaction() as connection:
            return [kind.model_validate(json.loads(body)) for body in connection.scalars(query)]

    def position(self, kind: type[Record]) -> int:
        """Return a number that grows with each record of this kind that is added, to pass to `after`."""
        with self._transaction() as connection:
            return connection.scalar(sa.select(sa.func.max(kind.table.c.seq))) or 0

    def after(self, kind: type[R], position: int) -> tuple[list[R], int]:
        """Return the records that were added since `position`, and the new position."""
        columns = kind.table.c
        with self._transaction() as connection:
            rows = connection.execute(
                sa.select(columns.seq, columns.body).where(columns.seq > position).order_by(columns.seq)
            ).all()
        records = [kind.model_validate(json.loads(row.body)) for row in rows]
        return records, rows[-1].seq if rows else position

    def has_other_clients(self) -> bool:
        """Return whether a command of another home has this database open."""
        if self._is_sqlite:
            return False
        query = sa.text(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            " AND starts_with(application_name, :client) AND application_name <> current_setting('application_name')"
        )
        with self._transaction() as connection:
            return bool(connection.scalar(query, {"client": _CLIENT_PREFIX}))

    def bodies(self) -> Iterator[str]:
        """Yield the JSON of every record, in every table that the database has."""
        with self._transaction() as connection:
            inspector = sa.inspect(connection)
            for name in inspector.get_table_names():
                if any(column["name"] == "body" for column in inspector.get_columns(name)):
                    query = sa.select(sa.column("body", sa.Text)).select_from(sa.table(name))
                    yield from connection.scalars(query.execution_options(yield_per=_BATCH_RECORDS))

    def get(self, kind: type[R], id: str) -> R | None:
        """Return the record with this id, or None."""
        return next(iter(self.find(kind, id=id)), None)

    def require(self, kind: type[R], id: str) -> R:
        """Return the record with this id. Raise if it is missing, since the caller knows that it was stored."""
        record = self.get(kind, id)
        if record is None:
            raise FlywheelError(f"the store has lost {kind.__name__.lower()} {id}; restore the home")
        return record

    def find_by_prefix(self, kind: type[R], prefix: str) -> R | None:
        """Return the record whose id starts with `prefix`, or None. Raise `InputError` if there are several."""
        prefix = prefix.strip().lower()
        column = kind.table.c.id
        if not (prefix.isascii() and prefix.isalnum()):
            return None
        with self._transaction() as connection:
            # A range, since LIKE would walk the whole index.
            ids = connection.scalars(sa.select(column).where(column.between(prefix, prefix + "z" * 64)).limit(3)).all()
        if len(ids) > 1:
            what = kind.__name__.lower()
            raise InputError(f"{prefix!r} starts more than one {what} id ({', '.join(ids)}); give more of it")
        return self.get(kind, ids[0]) if ids else None

    def count(self, kind: type[Record]) -> int:
        """Count the records of a kind."""
        if kind.table.name in _TALLIED:
            return sum(self._read_tallies(kind.table.name).values())
        with self._transaction() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(kind.table)) or 0

    def tally(self, kind: type[Record], field: str, among: Iterable[str] | None = None) -> dict[str, int]:
        """Count the records with each value of `field`, or only with the values in `among`. Zeros are left out."""
        name = f"{kind.table.name}.{field}"
        if name in _TALLIED:
            return self._read_tallies(name, among)
        column = kind.table.c[field]
        query = sa.select(column, sa.func.count()).where(_is_among(column, among))
        with self._transaction() as connection:
            rows = connection.execute(query.group_by(column).order_by(column))
            return {row[0]: row[1] for row in rows}

    def _read_tallies(self, name: str, among: Iterable[str] | None = None) -> dict[str, int]:
        """Read the counts that triggers keep under `name`."""
        query = sa.select(_tallies.c.value, _tallies.c.total).where(_tallies.c.name == name, _tallies.c.total > 0)
        query = query.where(_is_among(_tallies.c.value, among))
        with self._transaction() as connection:
            return {row[0]: row[1] for row in connection.execute(query.order_by(_tallies.c.value))}

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction. A full disk raises `OSError`, and other failures `FlywheelError`."""
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.DatabaseError as error:
            says_full = re.search(r"disk is full|No space left", str(error.orig))
            if says_full or (isinstance(self._place, Path) and has_no_room(self._place.parent)):
                self.engine.dispose()  # An idle connection's lock would keep `gc` from the store.
                raise OSError(errno.ENOSPC, FULL_DISK) from error
            raise FlywheelError(f"cannot use the store {self._shown_name}: {one_line(str(error.orig))}") from error


def _is_among(column: sa.ColumnElement[Any], values: Iterable[str] | None) -> sa.ColumnElement[bool]:
    """Return the condition that a column has one of `values`, or one that always holds if they are None.

    The values are inlined, because a large set would exceed the driver's limit on parameters.
    """
    if values is None:
        return sa.true()
    return column.in_(sa.bindparam(None, list(values), expanding=True, literal_execute=True, type_=sa.Text))


def _insert_if_new(target: sa.Table, is_sqlite: bool) -> sa.Insert:
    if is_sqlite:
        return sqlite.insert(target).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(target).on_conflict_do_nothing()


def _row(record: Record) -> dict[str, str | None]:
    """Return a record's columns: its indexed fields, and all of it as JSON."""
    body = record.model_dump()
    indexed = {name: body[name] for name in record.table.columns.keys() & body.keys()}
    return indexed | {"body": json.dumps(body)}
