"""Finding what a test's own processes listen on, and visiting that as another user and as another site's page."""

import ipaddress
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

SECOND_USER = {"user": 64321, "group": 64321, "extra_groups": [], "cwd": "/"}
OTHER_SITE = {"Origin": "http://example.invalid", "Host": "example.invalid"}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
_ACCEPTING = "00010000"


def listeners(*roots):
    """The TCP addresses and Unix socket paths on which these processes and their descendants listen."""
    rows = map(str.split, Path("/proc/net/unix").read_text().splitlines())
    accepting, found = {row[-1] for row in rows if row[3] == _ACCEPTING}, set()
    for process in [*roots, *(child for root in roots for child in root.children(recursive=True))]:
        with suppress(psutil.Error):
            found |= {tuple(end.laddr) for end in process.net_connections("tcp") if end.status == psutil.CONN_LISTEN}
            found |= {end.laddr for end in process.net_connections("unix")} & accepting
    return {re.sub("^@", "\0", address) if isinstance(address, str) else address for address in found}


def visit(address, headers=None, **user):
    """The start of the answer to each of the visitor's requests."""
    program = Path(__file__).with_name("visitor.py").read_text()
    command = ["/usr/bin/python3", "-I", "-", json.dumps(address), json.dumps(headers or {})]
    return json.loads(subprocess.run(command, input=program, stdout=subprocess.PIPE, text=True, **user).stdout)


def openings(addresses):
    """Whatever another user or site got from these listeners, other than a refusal or silence."""
    ports = [address for address in addresses if not isinstance(address, str)]
    if public := [address for address in ports if not ipaddress.ip_address(address[0]).is_loopback]:
        return [(address, "listens beyond loopback") for address in public]
    visits = [(address, {}, SECOND_USER) for address in addresses]
    # A page's requests come from the owner's own browser.
    visits += [(address, OTHER_SITE, user) for address in ports for user in (SECOND_USER, {})]
    with ThreadPoolExecutor(len(visits) or 1) as pool:
        answers = list(pool.map(lambda given: visit(*given[:2], **given[2]), visits))
    return [
        (address, request, answer[:80])
        for (address, _, _), answered in zip(visits, answers, strict=True)
        for request, answer in answered.items()
        if not _is_refusal(answer)
    ]


def _is_refusal(answer):
    shared = re.search(r"(?i)access-control-allow-origin: (\*|http://example)", answer)
    # A 422 would mean that the route was reached. Prefect's UI gives its static page for paths that it does not know.
    refused = not answer or re.match(r"HTTP/1.1 40[01345] ", answer) or "content-type: text/html" in answer
    return refused and not shared
