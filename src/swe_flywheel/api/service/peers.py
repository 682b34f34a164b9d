"""Finds which user holds the other end of a TCP connection within this machine, through Linux's sock_diag(7)."""

import ipaddress
import socket
import struct
import sys
from contextlib import suppress

Endpoint = tuple[str, int]
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_LISTEN = 10
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
"""`nlmsghdr`: length, type, flags, sequence and port."""
_ANSWER = struct.Struct("=xB62xII")
"""Of `inet_diag_msg`: state, user id and inode."""


def peer_user(client: Endpoint, server: Endpoint) -> int | None:
    """Return the id of the user who made the client's socket, or None if it cannot be determined."""
    if sys.platform != "linux":
        return None
    with suppress(OSError, ValueError, struct.error):
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.sendto(_diag_request(client, server), (0, 0))
            answer = kernel.recv(4096)
        if _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY:
            state, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
            # A socket that was closed has no inode and seems to be root's. For one that is gone, the kernel
            # offers any listener on its port.
            return user if inode and state != _TCP_LISTEN else None
    return None


def _diag_request(client: Endpoint, server: Endpoint) -> bytes:
    """Build an `inet_diag_req_v2` for one socket. The kernel accepts its IPv4 or its mapped IPv6 address."""
    source = ipaddress.ip_address(client[0])
    target = ipaddress.ip_address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    body = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ANY)
    body += struct.pack("!HH16s16s", client[1], server[1], source.packed, target.packed)
    body += struct.pack("=III", 0, _ANY, _ANY)
    return _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + body
