import pytest

from swe_flywheel.infra.sandbox.native.sandbox import NativeSandbox
from swe_flywheel.infra.sandbox.workers import close_workers


@pytest.fixture(params=["native", pytest.param("docker", marks=pytest.mark.docker)])
def sandbox(request, tmp_path):
    yield NativeSandbox(tmp_path) if request.param == "native" else request.getfixturevalue("docker_sandbox")
    close_workers()
