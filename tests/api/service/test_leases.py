"""The service's open workspaces."""

import asyncio
from types import SimpleNamespace

import pytest

from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.refusals import Refusal


def test_a_workspace_expires_only_while_it_is_idle():
    now = 0
    leases = Leases(2, 10, lambda: now)
    for name in ("idle", "busy"):
        asyncio.run(leases.open(lambda name=name: asyncio.sleep(0, SimpleNamespace(id=name, result=None))))
    with leases.using("busy"):
        now = 11
        for name, cause in {"idle": "idle for 10 seconds", "busy": "busy with another request"}.items():
            with pytest.raises(Refusal, match=cause):
                leases.close(name)
    now = 20
    assert leases.count() == 1
    now = 22
    assert leases.count() == 0
