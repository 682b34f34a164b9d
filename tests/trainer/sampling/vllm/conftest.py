import os

import pytest


@pytest.fixture(scope="session")
def python():
    """A Python that has vLLM's CPU build."""
    return os.environ.get("FLYWHEEL_TEST_VLLM") or pytest.skip("FLYWHEEL_TEST_VLLM is not set")
