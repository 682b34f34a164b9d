"""Asks one listener what the ordinary clients of our servers would, with no secret, and prints each first answer.

It runs as another user, so it needs only the standard library. Arguments: the address and more headers, as JSON.
"""

import json
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

ROUTES = [
    *("POST /api/flow_runs/filter", "POST /api/artifacts/filter", "POST /api/flows/", "GET /api/admin/settings"),
    *("GET /json/identity.json", "GET /metrics", "GET /v1/models", "POST /tokenize", "GET /tasks", "POST /workspaces"),
]
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}
TORCH_STORE_PING = struct.pack("=BIBI", 0, 0x3C85F7CE, 13, 1)


def http(route, headers):
    usual = {"Host": "127.0.0.1", "Connection": "close", "Content-Type": "application/json", "Content-Length": 2}
    lines = [f"{route} HTTP/1.1", *(f"{name}: {value}" for name, value in (usual | headers).items())]
    return "\r\n".join([*lines, "", "" if "Upgrade" in headers else "{}"]).encode()


def answer(address, request):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    with suppress(OSError), socket.socket(family) as client:
        client.settimeout(4)
        client.connect(address if isinstance(address, str) else tuple(address))
        if family == socket.AF_UNIX:
            return "connected"
        client.sendall(request)
        return client.recv(4096).decode("latin-1")
    return ""


if __name__ == "__main__":
    address, headers = map(json.loads, sys.argv[1:])
    requests = {route: http(route, headers) for route in ROUTES}
    requests["events"] = http("GET /api/events/out", headers | WEBSOCKET | {"Content-Length": 0})
    requests["torch store"] = TORCH_STORE_PING  # Dask needs no question: it greets whoever connects.
    with ThreadPoolExecutor(len(requests)) as pool:
        print(
            json.dumps(dict(zip(requests, pool.map(answer, [address] * len(requests), requests.values()), strict=True)))
        )
