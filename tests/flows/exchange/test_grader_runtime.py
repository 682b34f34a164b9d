"""The copy of our interpreter that goes into images."""

import subprocess

import pytest

from swe_flywheel.environments.files.trees import write_tree
from swe_flywheel.flows.exchange.grader_runtime import IMPORT_GRADER, runtime_files

pytestmark = pytest.mark.slow
LISTS_ITS_FILES = f"""
import sys
{IMPORT_GRADER}
compile("# coding: cp932\\n'\\\\N{{BULLET}}'".encode(), "a patch", "exec")
print(*(vars(module).get("__file__") or "" for module in list(sys.modules.values())))
print(*(line.split()[-1] for line in open("/proc/self/maps") if ".so" in line))
"""


def test_it_loads_no_module_or_library_of_the_system_that_it_runs_on(tmp_path):
    write_tree(runtime_files(), tmp_path)
    script = (tmp_path / "flywheel/python").read_text().replace("/flywheel/", f"{tmp_path}/flywheel/")
    command = ["sh", "-c", script, "python", "-B", "-c", LISTS_ITS_FILES]
    files = subprocess.check_output(command, env={"PYTHONHOME": "/usr", "PYTHONPATH": "/usr/lib"}, text=True).split()
    assert files and [path for path in files if not path.startswith(str(tmp_path))] == []
