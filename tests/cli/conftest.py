import json
import sys
from typing import NamedTuple

import pytest

from swe_flywheel.cli.main import main


class Printed(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in `tmp_path`, which saves the start of an interpreter.

    A command that starts a flow needs a process of its own, since Prefect reads its settings when it is imported.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLYWHEEL_SANDBOX", "native")

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["flywheel", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        printed = Printed(*capsys.readouterr())
        assert exit_info.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def in_mined_home(home, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLYWHEEL_HOME", str(home.path))
    monkeypatch.setenv("FLYWHEEL_SANDBOX", "native")
