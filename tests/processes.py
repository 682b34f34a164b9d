"""Watching the processes that a test has started."""

import psutil

from tests.helpers import until


def running(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in " ".join(p.info["cmdline"] or [])]


def wait_until(condition):
    until(condition, 30)
