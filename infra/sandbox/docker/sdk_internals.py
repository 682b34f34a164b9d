"""Every use of the Docker SDK's private names. `tests/infra/test_library_internals.py` fails when one of them moves."""

import socket
from collections.abc import Iterator
from typing import Any

from docker.transport.unixconn import UnixHTTPAdapter
from docker.utils.socket import STDOUT, frames_iter
from requests.adapters import BaseAdapter


def raw_socket(attached: Any) -> socket.socket:
    """Return the socket under what `attach_socket` gave, which for a Unix socket is a read-only file."""
    connection: socket.socket = getattr(attached, "_sock", attached)
    return connection


def close_response(attached: Any) -> None:
    """Close the HTTP response that the SDK keeps on an attached socket, and that holds the connection open."""
    attached._response.close()


def read_output(attached: Any) -> Iterator[tuple[bool, bytes]]:
    """Yield each piece of a container's output, after whether it is from standard output."""
    for stream, data in frames_iter(attached, tty=False):
        yield stream == STDOUT, data


def unix_socket_adapter(path: str, timeout: int) -> BaseAdapter:
    """Return an adapter with which `requests` speaks HTTP over a Unix socket."""
    return UnixHTTPAdapter(path, timeout)
