"""The package as users install it: without extras, outside the checkout, and not as root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.repositories import arithmetic, commit, git

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
UNPRIVILEGED = 64321


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def place():
    """A copy of the project, and a virtual environment with only its required dependencies."""
    with tempfile.TemporaryDirectory(prefix="flywheel-packaging-") as folder:
        root = Path(folder)
        root.chmod(0o755)
        listed = git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").decode().split("\0")
        for name in (name for name in listed if name and os.path.lexists(ROOT / name)):
            (root / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, root / "project" / name, follow_symlinks=False)
        commit(root / "project", "The working tree", {})
        # Root's own interpreter may lie where no other user can read it.
        call("/usr/bin/python3" if os.geteuid() == 0 else sys.executable, "-m", "venv", root / "venv")
        pins = ["--constraints", ROOT / "constraints.txt", "--requirements", ROOT / "pyproject.toml"]
        call(find_uv_bin(), "pip", "install", "--python", root / "venv/bin/python", *pins)
        yield root


def install(place, package):
    """Install the package, and return the contents of its files."""
    call(place / "venv/bin/pip", "install", "--no-deps", "--no-compile", "--force-reinstall", package)
    (folder,) = place.glob("venv/lib/*/site-packages/swe_flywheel")
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def wheel(place):
    """Built from the source distribution."""
    call(sys.executable, "-m", "build", "--outdir", place / "dist", place / "project")
    return next((place / "dist").glob("*.whl"))


def test_a_git_url_installs_the_same_files_as_the_wheel(place, wheel):
    from_git = install(place, f"git+{(place / 'project').as_uri()}")
    assert len(from_git) > 500 and from_git == install(place, wheel)


def test_an_installed_copy_mines_and_grades(place, wheel, on_server):
    install(place, wheel)
    work = arithmetic(place / "work" / "sums", 2).parent
    user = {}
    if os.geteuid() == 0:
        os.chown(work, UNPRIVILEGED, UNPRIVILEGED)
        user = {"user": UNPRIVILEGED, "group": UNPRIVILEGED, "extra_groups": []}
    variables = {name: value for name, value in os.environ.items() if name != "PREFECT_HOME"}
    variables |= {"HOME": str(work), "USER": "someone", "PATH": os.defpath, "PYTHONPYCACHEPREFIX": f"{work}/pyc"}

    def flywheel(*arguments):
        return json.loads(call(place / "venv/bin/flywheel", *arguments, "--json", cwd=work, env=variables, **user))

    (work / "empty.diff").touch()
    (first,) = flywheel("mine", "sums", "--limit", 1)["tasks"]
    assert flywheel("grade", first, "--gold")["verdict"] == "pass"
    assert flywheel("grade", first, "--patch", "empty.diff")["verdict"] == "fail"
    assert flywheel("report")["tasks"] == 1
    works = {check["name"]: check["ok"] for check in flywheel("doctor")["checks"]}
    assert works["native"] and not works["training"]
    asked = "from swe_flywheel.trainer.sampling.vllm.installation import vllm_requirements; print(*vllm_requirements())"
    assert call(place / "venv/bin/python", "-I", "-c", asked).startswith("vllm>=")
