from pathlib import Path

import pytest
import requests

import swe_flywheel
from swe_flywheel.api.service.options import TOKEN_VARIABLE


@pytest.fixture
def service(api, monkeypatch):
    """A reward service that the adapters find by default. No test may leave a workspace open."""
    monkeypatch.setenv(TOKEN_VARIABLE, "a long secret")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with api.grader(port=0, as_is=True) as running:
        monkeypatch.setenv("FLYWHEEL_GRADER_URL", running.url)
        yield running
        assert requests.get(f"{running.url}/health", timeout=60).json()["workspaces"] == 0


@pytest.fixture
def in_peer(peers, tmp_path):
    """Runs code in another tool's environment, which has our package but none of its dependencies."""
    (tmp_path / "swe_flywheel").symlink_to(Path(swe_flywheel.__file__).parent)
    return lambda peer, code, **names: peers(peer, f"globals().update({names!r})\n{code}", tmp_path)
