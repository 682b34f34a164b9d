"""The sandbox inside an image. Its runs need a container, so `tests/flows/exchange/test_images.py` has those."""

import pytest

from swe_flywheel.environments.builds.command import build_command
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.verifiers.standalone.sandbox import ContainerSandbox
from tests.helpers import case_for


def test_a_damaged_environment_is_an_error_and_is_not_built_again(mined_shop):
    home = mined_shop[0]
    command = build_command(home, case_for(home, "commit", "clamp").environment)
    with pytest.raises(SandboxError, match="cannot build them again"):
        ContainerSandbox("runtime", "3.11", {}).run(command)
