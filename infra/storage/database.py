"""Connect to the store's database, SQLite or PostgreSQL, and bring its schema up to date."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from swe_flywheel.infra.errors import FlywheelError, InputError

SCHEMA_REVISION = "0004"


def sqlite_engine(path: Path) -> sa.Engine:
    """Create an engine for a SQLite file."""
    return sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})


def read_only_engine(path: Path) -> sa.Engine:
    """Create an engine that reads a SQLite file without writing anything, so that it works on a full disk.

    SQLite indexes its log in a file, even to read. With an exclusive lock it does so in memory.
    """

    def connect() -> sqlite3.Connection:
        has_log = Path(f"{path}-wal").exists()  # Without one the database is whole, and none may be made.
        connection = sqlite3.connect(path.absolute().as_uri() + ("" if has_log else "?immutable=1"), uri=True)
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        return connection

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


def postgresql_engine(url: str, application_name: str) -> sa.Engine:
    """Create an engine for a PostgreSQL database, whose connections carry `application_name`."""
    try:
        address = sa.make_url(url).set(drivername="postgresql+psycopg")
        return sa.create_engine(address, pool_pre_ping=True, connect_args={"application_name": application_name})
    except ImportError:
        raise FlywheelError("store.url needs a driver for PostgreSQL", advice="pip install '.[cluster]'") from None
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("store.url cannot be read", advice="write postgresql://USER:PASSWORD@HOST/DATABASE") from None


def require_known_schema(connection: sa.Connection) -> None:
    """Raise if a newer release wrote the database. This writes nothing."""
    if (_schema_revision(connection) or "") > SCHEMA_REVISION:
        raise _too_new()


def upgrade_schema(connection: sa.Connection) -> None:
    """Run the migrations that the database lacks, all in one transaction. Raise if a newer release wrote it."""
    if _schema_revision(connection) == SCHEMA_REVISION:
        return
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        # The driver would commit each CREATE alone, and a kill would leave half a schema.
        connection.exec_driver_sql("BEGIN")
    from alembic import command, config, util

    options = config.Config(attributes={"connection": connection})
    options.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    try:
        command.upgrade(options, "head")
    except util.CommandError as error:
        raise _too_new() from error


def _schema_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _too_new() -> FlywheelError:
    return FlywheelError("this home was written by a newer swe-flywheel", advice="upgrade to open it")
