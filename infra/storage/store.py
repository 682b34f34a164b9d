"""The store: append-only tables of typed records."""

import errno
import json
import re
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import sqlalchemy as sa
from filelock import FileLock
from pydantic import BaseModel, ConfigDict
from sqlalchemy.dialects import sqlite

from swe_flywheel.infra.errors import FULL_DISK, FlywheelError, InputError, has_no_room
from swe_flywheel.infra.text import one_line, without_credentials

SCHEMA_REVISION = "0004"
metadata = sa.MetaData()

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
_BATCH_RECORDS, _BATCH_SECONDS = 1000, 1.0
_CLIENT = "flywheel "
_WRITING_LOCK = 0x666C7977
_TOO_NEW = "this home was written by a newer swe-flywheel; upgrade to open it"


class Value(BaseModel):
    """Immutable data that is stored inside a record."""

    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Record(Value):
    """One row. Adding an id that is already there changes nothing, which makes stages idempotent."""

    table: ClassVar[sa.Table]
    id: str


def table(name: str, *indexed: str) -> sa.Table:
    """A table of records. The `indexed` fields are copied out of the JSON body to be searched."""
    return sa.Table(
        name,
        metadata,
        sa.Column("seq", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        *(sa.Column(field, sa.Text, index=True) for field in indexed),
        sa.Column("body", sa.Text, nullable=False),
    )


R = TypeVar("R", bound=Record)


class Store:
    def __init__(self, place: Path | str, *, client: str = "", without_writing: bool = False) -> None:
        """`place` is a file for SQLite, or the URL of a PostgreSQL database.

        `client` tells a home's connections to PostgreSQL from those of other homes.
        `without_writing` opens a file on a full disk, only to be read and while no other process has it open.
        """
        self._place = place
        self._shown = without_credentials(str(place)).partition("?")[0]
        self._writing = threading.Lock()  # SQLite would have waiting writers sleep and poll.
        self._is_sqlite = isinstance(place, Path)
        if without_writing:
            self.engine = _reading_engine(Path(place))
            with self._transaction() as connection:
                if (_revision(connection) or "") > SCHEMA_REVISION:
                    raise FlywheelError(_TOO_NEW)
            return
        self.engine = _sqlite_engine(place) if isinstance(place, Path) else _postgresql_engine(place, _CLIENT + client)
        with FileLock(f"{place}.lock") if self._is_sqlite else nullcontext(), self._transaction() as connection:
            self._wait_for_writers(connection)
            if _revision(connection) != SCHEMA_REVISION:
                if self._is_sqlite:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                    # The driver would commit each CREATE alone, and a kill would leave half a schema.
                    connection.exec_driver_sql("BEGIN")
                _migrate(connection)

    def _wait_for_writers(self, connection: sa.Connection) -> None:
        """One at a time, as in SQLite. Rows then appear in the order of their numbers, and tallies cannot deadlock."""
        if not self._is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITING_LOCK)))

    def add(self, *records: Record) -> None:
        """Append all of `records`, or none."""
        if not records:
            return
        rows: dict[sa.Table, list[dict[str, Any]]] = defaultdict(list)
        for record in records:
            rows[record.table].append(_row(record))
        with self._writing, self._transaction() as connection:
            self._wait_for_writers(connection)
            for into, listed in rows.items():
                connection.execute(_insert(into, self._is_sqlite), listed)

    @contextmanager
    def batched(self) -> Iterator[Callable[[Iterable[Record]], None]]:
        """Yields an `add` that joins many calls in one transaction. What it holds is written even after an error."""
        held: list[Record] = []
        written = time.monotonic()

        def add(records: Iterable[Record]) -> None:
            nonlocal written
            held.extend(records)
            if len(held) >= _BATCH_RECORDS or time.monotonic() - written >= _BATCH_SECONDS:
                self.add(*held)
                held.clear()
                written = time.monotonic()

        try:
            yield add
        finally:
            self.add(*held)

    def find(self, kind: type[R], /, **where: str | Iterable[str]) -> list[R]:
        """Records, oldest first, whose indexed fields have the given value or one of the given values."""
        query = sa.select(kind.table.c.body).order_by(kind.table.c.seq)
        for name, value in where.items():
            column = kind.table.c[name]
            query = query.where(column == value if isinstance(value, str) else _is_among(column, value))
        with self._transaction() as connection:
            return [kind.model_validate(json.loads(body)) for body in connection.scalars(query)]

    def position(self, kind: type[Record]) -> int:
        """It grows with each record that is added. `after` takes it."""
        with self._transaction() as connection:
            return connection.scalar(sa.select(sa.func.max(kind.table.c.seq))) or 0

    def after(self, kind: type[R], position: int) -> tuple[list[R], int]:
        """The records that were added since, and the new position."""
        columns = kind.table.c
        with self._transaction() as connection:
            rows = connection.execute(
                sa.select(columns.seq, columns.body).where(columns.seq > position).order_by(columns.seq)
            ).all()
        return [kind.model_validate(json.loads(body)) for _, body in rows], rows[-1][0] if rows else position

    def has_other_clients(self) -> bool:
        """Whether a command of another home has this database open."""
        if self._is_sqlite:
            return False
        query = sa.text(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            " AND starts_with(application_name, :client) AND application_name <> current_setting('application_name')"
        )
        with self._transaction() as connection:
            return bool(connection.scalar(query, {"client": _CLIENT}))

    def bodies(self) -> Iterator[str]:
        """The JSON of every record of every table that the database has."""
        with self._transaction() as connection:
            inspector = sa.inspect(connection)
            for name in inspector.get_table_names():
                if any(column["name"] == "body" for column in inspector.get_columns(name)):
                    query = sa.select(sa.column("body", sa.Text)).select_from(sa.table(name))
                    yield from connection.scalars(query.execution_options(yield_per=_BATCH_RECORDS))

    def get(self, kind: type[R], id: str) -> R | None:
        return next(iter(self.find(kind, id=id)), None)

    def require(self, kind: type[R], id: str) -> R:
        record = self.get(kind, id)
        if record is None:
            raise FlywheelError(f"the store has lost {kind.__name__.lower()} {id}; restore the home")
        return record

    def matching(self, kind: type[R], prefix: str) -> R | None:
        """The record whose id starts with `prefix`, if there is one."""
        prefix, column = prefix.strip().lower(), kind.table.c.id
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
        if kind.table.name in _TALLIED:
            return sum(self._tallied(kind.table.name).values())
        with self._transaction() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(kind.table)) or 0

    def tally(self, kind: type[Record], field: str, among: Iterable[str] | None = None) -> dict[str, int]:
        """How many records have each value of `field`, or each of the values `among` that some record has."""
        if (name := f"{kind.table.name}.{field}") in _TALLIED:
            return self._tallied(name, among)
        column = kind.table.c[field]
        query = sa.select(column, sa.func.count()).where(_is_among(column, among))
        with self._transaction() as connection:
            rows = connection.execute(query.group_by(column).order_by(column))
            return {row[0]: row[1] for row in rows}

    def _tallied(self, name: str, among: Iterable[str] | None = None) -> dict[str, int]:
        query = sa.select(_tallies.c.value, _tallies.c.total).where(_tallies.c.name == name, _tallies.c.total > 0)
        query = query.where(_is_among(_tallies.c.value, among))
        with self._transaction() as connection:
            return {row[0]: row[1] for row in connection.execute(query.order_by(_tallies.c.value))}

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.DatabaseError as error:
            said = re.search(r"disk is full|No space left", str(error.orig))
            if said or (isinstance(self._place, Path) and has_no_room(self._place.parent)):
                self.engine.dispose()  # An idle connection's lock would keep `gc` from the store.
                raise OSError(errno.ENOSPC, FULL_DISK) from error
            raise FlywheelError(f"cannot use the store {self._shown}: {one_line(str(error.orig))}") from error


def _is_among(column: sa.ColumnElement[Any], values: Iterable[str] | None) -> sa.ColumnElement[bool]:
    """True for None. The values are inlined, because a large set would pass the driver's limit on parameters."""
    if values is None:
        return sa.true()
    return column.in_(sa.bindparam(None, list(values), expanding=True, literal_execute=True, type_=sa.Text))


def _sqlite_engine(path: Path) -> sa.Engine:
    return sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})


def _reading_engine(path: Path) -> sa.Engine:
    """SQLite indexes its log in a file, even to read. With an exclusive lock it does so in memory."""

    def connect() -> sqlite3.Connection:
        has_log = Path(f"{path}-wal").exists()  # Without one the database is whole, and none may be made.
        connection = sqlite3.connect(path.absolute().as_uri() + ("" if has_log else "?immutable=1"), uri=True)
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        return connection

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


def _postgresql_engine(url: str, client: str) -> sa.Engine:
    try:
        address = sa.make_url(url).set(drivername="postgresql+psycopg")
        return sa.create_engine(address, pool_pre_ping=True, connect_args={"application_name": client})
    except ImportError:
        raise FlywheelError("store.url needs a driver for PostgreSQL; pip install '.[cluster]'") from None
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("store.url cannot be read; write postgresql://USER:PASSWORD@HOST/DATABASE") from None


def _insert(into: sa.Table, is_sqlite: bool) -> sa.Insert:
    if is_sqlite:
        return sqlite.insert(into).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(into).on_conflict_do_nothing()


def _row(record: Record) -> dict[str, Any]:
    body = record.model_dump()
    return {name: body[name] for name in record.table.columns.keys() & body.keys()} | {"body": json.dumps(body)}


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _migrate(connection: sa.Connection) -> None:
    from alembic import command, config, util

    options = config.Config(attributes={"connection": connection})
    options.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    try:
        command.upgrade(options, "head")
    except util.CommandError as error:
        raise FlywheelError(_TOO_NEW) from error
