"""Which of our modules a sandbox is sent."""

import subprocess
import sys
from typing import get_args

import pytest

from swe_flywheel.environments.builds.guest_code import guest_code
from swe_flywheel.environments.guest.runtime.programs import MODULES, Program


def sent_modules(program):
    sources = (path for path in guest_code(MODULES[program]) if path.endswith(".py"))
    return {path.removeprefix("/flywheel/").removesuffix(".py").replace("/", ".") for path in sources}


def test_every_program_has_a_module():
    assert set(get_args(Program)) == set(MODULES)


@pytest.mark.parametrize("program", MODULES)
def test_a_program_loads_from_only_the_files_that_it_is_sent(program, tmp_path):
    for path, file in guest_code(MODULES[program]).items():
        target = tmp_path / path.removeprefix("/flywheel/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.data)
    imports = ", ".join(name.removesuffix(".__init__") for name in sorted(sent_modules(program)))
    code = f"import {imports}; assert callable(flywheel_guest.{MODULES[program]}.main)"
    subprocess.run([sys.executable, "-E", "-c", code], cwd=tmp_path, check=True)


def test_modules_that_are_imported_inside_functions_are_sent():
    assert {"flywheel_guest.recording.plugin", "flywheel_guest.pytest_suite.coverage_map"} <= sent_modules("suite")


def test_other_programs_and_types_are_not_sent():
    assert not {"flywheel_guest.pytest_suite.main", "flywheel_guest.runtime.messages"} & sent_modules("calls")
