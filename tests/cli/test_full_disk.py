"""A command on a disk that fills up."""

import json
import subprocess
import sys

import pytest

from tests.repositories import write
from tests.verifiers.bench import Bench

COMMAND = [sys.executable, "-m", "swe_flywheel"]


@pytest.mark.parametrize("room", ["8k", "300k"])
def test_a_full_disk_is_named_and_the_command_goes_on_afterwards(home, tmp_path, room):
    rows = [{"instance_id": Bench(home).task.id, "model_patch": f"{number}" * 20_000} for number in range(40)]
    write(tmp_path, {"rows.json": json.dumps(rows), "small/.keep": ""})
    grade = '"$@" grade --predictions rows.json --home small/home --sandbox native --json'
    script = f"""mount -t tmpfs -o size=200m tmpfs small && cp -a {home.path} small/home
        head -c {room} /dev/zero >small/room; cat /dev/zero >small/filler 2>/dev/null; rm small/room
        {grade} 2>said >first; echo $?; rm small/filler; {grade} >second"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *COMMAND], cwd=tmp_path, capture_output=True)
    assert (done.stdout, done.returncode) == (b"1\n", 0), done.stderr
    assert "the disk is full" in (stderr := (tmp_path / "said").read_text()) and "Traceback" not in stderr
    assert len({result["rollout"] for result in json.loads((tmp_path / "second").read_text())}) == 40
