"""Every install that the project shows or offers can be resolved. Only the packages' metadata is fetched."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"].keys()


def shown(*patterns):
    """The sets of extras that these files install, in commands, in messages or as the image's default."""
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())
    found = re.findall(r"""(?:install .*?['" ]\.\[|EXTRAS=)([\w,]+)""", text)
    return {",".join(sorted(extras.split(","))) for extras in found}


def resolved(*options):
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--python-platform", "x86_64-manylinux_2_36", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", done.stdout))


def with_extras(extras):
    return ["pyproject.toml", *(f"--extra={name}" for name in extras.split(",") if name)]


def test_every_install_that_is_shown_resolves_and_so_do_all_extras_together():
    installs = shown("README.md", "docs/*.md", "examples/*", "infra/**/*.py", "trainer/**/*.py")
    assert {"train", "cluster"} <= installs
    for extras in sorted({"", ",".join(EXTRAS), *installs}):
        assert "prefect" in resolved(*with_extras(extras)), extras


def test_the_image_and_the_makefile_resolve_with_the_pinned_versions():
    installs = shown("deploy/Dockerfile", "Makefile")
    assert len(installs) == 2
    for extras in installs:
        assert "torch" in resolved("--constraints=constraints.txt", *with_extras(extras))


def test_vllms_own_environment_resolves():
    assert {"vllm", "ninja"} <= resolved("--group=vllm").keys()
