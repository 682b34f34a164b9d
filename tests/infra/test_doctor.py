import pytest

from swe_flywheel.infra.doctor import examine_machine, native_mend
from swe_flywheel.infra.sandbox.selection import chosen_backend
from tests.helpers import open_home
from tests.repositories import write


@pytest.fixture
def no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


def test_the_advice_fits_the_machine(tmp_path):
    assert "Docker" in native_mend("darwin", tmp_path)
    write(tmp_path, {"kernel/apparmor_restrict_unprivileged_userns": "1\n"})
    advice = native_mend("linux", tmp_path)
    assert "Ubuntu 24.04" in advice and "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in advice


@pytest.mark.parametrize(("backend", "usable"), [("auto", True), ("docker", False)])
def test_a_missing_engine_matters_only_if_it_was_asked_for(tmp_path, no_docker, backend, usable):
    ok, checks = examine_machine(open_home(tmp_path, sandbox={"backend": backend}))
    docker = next(check for check in checks if check.name == "docker")
    assert ok == usable and not docker.ok and "start Docker" in docker.mend


def test_auto_chooses_once_per_home(tmp_path, no_docker):
    home = open_home(tmp_path, sandbox={"backend": "auto"})
    assert chosen_backend(tmp_path, home.settings.sandbox) == "auto"
    assert home.sandbox.name == chosen_backend(tmp_path, home.settings.sandbox) == "native"


def test_auto_keeps_to_the_back_end_that_was_first_named_for_a_home(tmp_path):
    assert open_home(tmp_path, sandbox={"backend": "native"}).sandbox.name == "native"
    assert chosen_backend(tmp_path, open_home(tmp_path, sandbox={"backend": "auto"}).settings.sandbox) == "native"
