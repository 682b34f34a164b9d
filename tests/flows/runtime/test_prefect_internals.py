"""The private names of Prefect that we use. If this fails after an upgrade, mend `runtime/prefect_internals.py`."""

import os
import subprocess
import sys

import pytest

from swe_flywheel.infra.prefect_server import NO_TELEMETRY

# The service stands for the one that sends events: it is stuck on its first item, as if its server had gone.
SCRIPT = """
import asyncio, os, threading
from prefect._internal.concurrency.services import QueueService
from swe_flywheel.flows.runtime.prefect_internals import drop_unsent_events, unsent_queues

stuck = threading.Event()

class Stuck(QueueService):
    async def _handle(self, item):
        stuck.set()
        await asyncio.sleep(600)

for item in range(5):
    Stuck.instance().send(item)
stuck.wait(60)
before = [unsent.qsize() for unsent in unsent_queues()]
drop_unsent_events()
print(before, [unsent.qsize() for unsent in unsent_queues()], flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_what_prefect_has_yet_to_send_can_be_dropped(tmp_path):
    variables = os.environ | NO_TELEMETRY | {"PREFECT_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=variables, text=True) == "[4] [0]\n"
