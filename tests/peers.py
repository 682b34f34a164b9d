"""The other tools' own packages. They cannot all be installed together, nor beside ours."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from swe_flywheel.infra.sandbox.native.toolchains import interpreters

PACKAGES = {
    "harbor": ["harbor==0.26.0", "swebench==5.0.2", "atif==1.8.0", "mini-swe-agent==2.4.6"],
    "openenv": ["openenv==0.10.0"],
    "swesmith": ["swesmith==0.0.9", "swebench==4.1.0", "verifiers==0.4.0"],
}


class Peers:
    def __init__(self, root):
        self.root = root

    def program(self, peer, name):
        if not (folder := self.root / peer).exists():
            if not (python := interpreters().get("3.12") or interpreters().get("3.13")):
                pytest.skip("Harbor needs Python 3.12 or 3.13")
            subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", python.path, folder], check=True)
            subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "-p", folder, *PACKAGES[peer]], check=True)
        return folder / "bin" / name

    def __call__(self, peer, code, cwd):
        """Returns the code's variable `result`. It runs elsewhere than our root, whose `verifiers` would be found."""
        opening = "import json, os, sys\nfrom pathlib import Path\nsys.path.insert(0, '.')\n"
        opening += "os.environ.update(MSWEA_GLOBAL_CONFIG_DIR='.mini', LITELLM_LOCAL_MODEL_COST_MAP='True')\n"
        script = f"{opening}{code}\nPath('.result').write_text(json.dumps(result))"
        command = [self.program(peer, "python"), "-I", "-c", script]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return json.loads((cwd / ".result").read_text())


def docker(*arguments):
    """Run Docker's own client, and return what it printed."""
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
