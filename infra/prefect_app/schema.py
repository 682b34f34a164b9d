"""Creates a new server's database from `schema.sql`, in place of the hundred migrations that lead to it.

That file is a dump of the empty database that one version of Prefect makes. A later version migrates it further, as
it would any database. To renew it, run `python -m swe_flywheel.infra.prefect_app.schema`.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

from swe_flywheel.infra.prefect_app import DATABASE

SCHEMA = Path(__file__).with_name("schema.sql")
_HEADER = "-- Made by schema.py, from the migrations of Prefect "


def create_database(path: Path) -> None:
    """Create the database from the dump, unless it exists or the installed Prefect is older than the dump."""
    script = SCHEMA.read_text()
    dumped_version = script.partition("\n")[0].removeprefix(_HEADER)
    if path.exists() or Version(version("prefect")) < Version(dumped_version):
        return
    partial = path.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(partial)) as database:
        database.executescript(script)
    partial.replace(path)


def migrate(path: Path) -> None:
    """Have Prefect's own command create a database, or bring it up to date."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    variables["PREFECT_HOME"] = str(path.parent)
    variables["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{path}"
    variables["DO_NOT_TRACK"] = "1"
    command = [sys.executable, "-m", "prefect", "server", "database", "upgrade", "--yes"]
    subprocess.run(command, env=variables, check=True, capture_output=True)


def dump(path: Path) -> list[str]:
    """Return the statements that would create a database again, each on one line."""
    with closing(sqlite3.connect(path)) as database:
        return [" ".join(statement.split()) for statement in database.iterdump()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        migrate(Path(folder, DATABASE))
        SCHEMA.write_text("\n".join([_HEADER + version("prefect"), *dump(Path(folder, DATABASE)), ""]))
