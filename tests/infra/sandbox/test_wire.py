"""The messages between the host and a supervisor."""

import ast
import json
from dataclasses import asdict
from pathlib import Path

import pytest

from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox import inside
from swe_flywheel.infra.sandbox.inside.supervisor import MODULES, STARTED
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command
from swe_flywheel.infra.sandbox.wire import decode_reply, encode_request


def test_a_request_carries_every_limit():
    assert json.loads(encode_request(Command(["true"], TRIAL_LIMITS), {}))["limits"] == asdict(TRIAL_LIMITS)


@pytest.mark.parametrize("reply", [b"", b'{"status": 0', b'{"sizes": [["", 5]]}\nabc'])
def test_a_reply_that_is_cut_short_is_a_lost_run(reply):
    assert decode_reply(STARTED + reply, b"", "native").exceeded == "lost"


def test_a_supervisor_that_never_started_the_command_is_our_error():
    with pytest.raises(SandboxError, match="did not start: no namespaces; run `flywheel doctor`"):
        decode_reply(b"", b"Traceback\nno namespaces\n", "native")


@pytest.mark.parametrize("name", MODULES)
def test_a_shipped_module_imports_only_those_shipped_before_it(name):
    tree = ast.parse(Path(inside.__file__).with_name(f"{name}.py").read_text(), feature_version=(3, 8))
    imported = set()
    for statement in tree.body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            imported |= {statement.module} if statement.module else {alias.name for alias in statement.names}
    assert imported <= set(MODULES[: MODULES.index(name)])
