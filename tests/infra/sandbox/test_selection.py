"""Which back end `auto` takes."""

import pytest

from swe_flywheel.infra.sandbox.selection import chosen_backend
from tests.helpers import open_home


@pytest.fixture
def no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


def test_auto_chooses_once_per_home(tmp_path, no_docker):
    home = open_home(tmp_path, sandbox={"backend": "auto"})
    assert chosen_backend(tmp_path, home.settings.sandbox) == "auto"
    assert home.sandbox.name == chosen_backend(tmp_path, home.settings.sandbox) == "native"


def test_auto_keeps_to_the_back_end_that_was_first_named_for_a_home(tmp_path):
    assert open_home(tmp_path, sandbox={"backend": "native"}).sandbox.name == "native"
    assert chosen_backend(tmp_path, open_home(tmp_path, sandbox={"backend": "auto"}).settings.sandbox) == "native"
