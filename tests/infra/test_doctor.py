"""The doctor's checks."""

import pytest

from swe_flywheel.infra.doctor import check_machine, native_sandbox_advice
from tests.helpers import open_home
from tests.repositories import write


@pytest.fixture
def no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


def test_the_advice_fits_the_machine(tmp_path):
    assert "Docker" in native_sandbox_advice("darwin", tmp_path)
    write(tmp_path, {"kernel/apparmor_restrict_unprivileged_userns": "1\n"})
    advice = native_sandbox_advice("linux", tmp_path)
    assert "Ubuntu 24.04" in advice and "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in advice


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "usable"), [("auto", True), ("docker", False)])
def test_a_missing_engine_matters_only_if_it_was_asked_for(tmp_path, no_docker, backend, usable):
    ok, checks = check_machine(open_home(tmp_path, sandbox={"backend": backend}))
    docker = next(check for check in checks if check.name == "docker")
    assert ok == usable and not docker.ok and "start Docker" in docker.mend
