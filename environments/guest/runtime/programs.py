"""The programs that the host can start in a sandbox, by name."""

from __future__ import annotations

from typing import Literal

PACKAGE = __name__.rpartition(".runtime.")[0]
"""The top package of the guest code, which is `flywheel_guest` in a sandbox."""

Program = Literal[
    "build",
    "bytecode",
    "calls",
    "imports",
    "suite",
    "unittest",
    "command",
    "exploration",
    "preparation",
    "security",
    "harness",
]

MODULES: dict[Program, str] = {
    "build": "build.main",
    "bytecode": "build.compile",
    "calls": "calls.main",
    "imports": "calls.list_imports",
    "suite": "pytest_suite.main",
    "unittest": "unittest_suite.main",
    "command": "command",
    "exploration": "fuzzing.main",
    "preparation": "agent.preparation",
    "harness": "build.harness",
    "security": "agent.secure_coding_tests",
}
"""Each module has `main(request)`. Exported verifiers store the names, so a module may move but its name may not."""
