"""The service's open workspaces."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from swe_flywheel.api.service.leases import Leases
from swe_flywheel.api.service.refusals import Refusal


def test_a_workspace_expires_only_while_it_is_idle():
    now, closed = 0, []
    leases = Leases(2, 10, lambda: now)
    for name in ("idle", "busy"):
        workspace = SimpleNamespace(id=name, result=None, close=partial(closed.append, name))
        asyncio.run(leases.open(partial(asyncio.sleep, 0, workspace)))
    with leases.using("busy"):
        now = 11
        for name, cause in {"idle": "idle for 10 seconds", "busy": "busy with another request"}.items():
            with pytest.raises(Refusal, match=cause):
                leases.close(name)
    now = 20
    assert leases.count() == 1
    now = 22
    assert leases.count() == 0
    leases.close_all()
    assert sorted(closed) == ["busy", "idle"]
