"""Which server a command uses when the user has Prefect profiles."""

import os
import subprocess
import sys

import pytest

from tests.helpers import flywheel
from tests.repositories import arithmetic

pytestmark = pytest.mark.slow
CHOICE = """
import os, pathlib
from swe_flywheel.flows.runtime.server import prepare_prefect
from tests.helpers import open_home
prepare_prefect(open_home(pathlib.Path.home() / "home"))
print(os.environ.get("PREFECT_API_URL") or "own")
"""
PROFILES = """
active = "cloud"
profiles.cloud = {PREFECT_API_URL = "https://cloud.invalid/api", PREFECT_API_KEY = "key"}
profiles.local = {PREFECT_API_URL = "http://127.0.0.1:4200/api"}
"""


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [({}, "https://cloud.invalid/api"), ({"PREFECT_PROFILE": "local"}, "own"), ({"PREFECT_API_URL": ""}, "own")],
)
def test_only_an_active_profile_with_a_login_is_used(tmp_path, variables, chosen):
    (tmp_path / ".prefect").mkdir()
    (tmp_path / ".prefect/profiles.toml").write_text(PROFILES)
    others = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    shown = subprocess.check_output([sys.executable, "-c", CHOICE], env=others | {"HOME": str(tmp_path)} | variables)
    assert shown.decode().strip() == chosen


def test_a_command_signs_in_with_the_profile(on_server, tmp_path, monkeypatch):
    lines = [f'{name} = "{os.environ[name]}"' for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING")]
    (tmp_path / "profiles.toml").write_text("\n".join(['active = "team"', "[profiles.team]", *lines]))
    monkeypatch.setenv("PREFECT_PROFILES_PATH", str(tmp_path / "profiles.toml"))
    monkeypatch.delenv("PREFECT_API_URL")
    monkeypatch.delenv("PREFECT_API_AUTH_STRING")
    source = arithmetic(tmp_path / "sums", 1)
    assert flywheel("mine", source, "--kind", "mutation", "--limit", 1, cwd=tmp_path)[0]["tasks"]
    assert not (tmp_path / ".flywheel/prefect/login").exists()
