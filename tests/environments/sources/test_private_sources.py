import base64
import zipfile

import pytest

from swe_flywheel.infra.errors import FlywheelError, InputError
from tests.helpers import mine_into, only_case, open_home, stored_bytes, verdicts
from tests.repositories import git, one_fix, write
from tests.servers import PASSWORD, private_files

pytestmark = pytest.mark.slow

WHEEL = "team_only-1.0-py3-none-any.whl"


def assert_no_secret(home):
    stored = stored_bytes(home)
    assert PASSWORD.encode() not in stored and base64.b64encode(f"team:{PASSWORD}".encode()) not in stored


def test_a_private_repository_is_cloned_through_the_credential_helper(tmp_path, monkeypatch):
    git(tmp_path, "clone", "--bare", str(one_fix(tmp_path / "source")), "served/twice.git")
    git(tmp_path / "served/twice.git", "update-server-info")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    home = open_home(tmp_path / "home")
    with private_files(tmp_path / "served") as host:
        with pytest.raises(FlywheelError, match="SSH agent or set a git credential helper"):
            mine_into(home, f"http://{host}/twice.git")
        helper = f"[credential]\nhelper = store --file {tmp_path}/logins\n"
        write(tmp_path, {"gitconfig": helper, "logins": f"http://team:{PASSWORD}@{host}\n"})
        assert len(mine_into(home, f"http://{host}/twice.git", kinds=["commit"]).tasks) == 1
    assert_no_secret(home)


def test_a_build_installs_from_a_private_index_and_never_sees_its_login(tmp_path, monkeypatch):
    page = write(tmp_path / "served/team-only", {"index.html": f"<a href='{WHEEL}'>{WHEEL}</a>"})
    with zipfile.ZipFile(page / WHEEL, "w") as wheel:
        wheel.writestr("team_only.py", "")
        wheel.writestr("team_only-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: team-only\nVersion: 1.0\n")
        wheel.writestr(
            "team_only-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("team_only-1.0.dist-info/RECORD", "")
    source = one_fix(tmp_path / "source", header="import team_only\n", date="2024-05-01")
    recipe = {"requirements": "team-only", "install": "(env; cat /flywheel/*.json; true) > /env/seen"}
    with private_files(tmp_path / "served") as host:
        home = open_home(tmp_path / "home", build={"extra_index_urls": f"http://team:${{INDEX_TOKEN}}@{host}/"})
        with pytest.raises(InputError, match="INDEX_TOKEN"):
            mine_into(home, source, recipe=recipe)
        monkeypatch.setenv("INDEX_TOKEN", PASSWORD)
        mine_into(home, source, kinds=["commit"], recipe=recipe)
    case = only_case(home)
    assert "team-only==1.0" in case.environment.lock and verdicts(home, case) == ("pass", "fail")
    assert host in next((home.path / "builds").glob("*/seen")).read_text()
    assert_no_secret(home)
