"""Measuring what a sandbox's processes use, from inside its namespaces and without a cgroup.

It runs on the sandbox's interpreter, so it imports only the standard library.
"""

from __future__ import annotations

import _socket
import os
import resource
import struct

MEMORY_FILES = "/dev/memory"
"""A file system for what `memfd_create` makes."""
_PAGE = resource.getpagesize()
_FEW_DESCRIPTORS, _FEW_SOCKETS = 256, 4
_PIPE_BYTES = 2 * _PAGE
"""What a pipe can hold once its user's pipes have 64 MB in all."""
_SOCKET_BYTES = 256 << 10
"""For a socket that the kernel does not describe: a full buffer of the usual size."""
_IPC_ITEM_BYTES = 64
_NETLINK, _SOCK_DIAG, _DUMP, _BY_FAMILY, _BUT_TIME_WAIT = 16, 4, 0x301, 20, 0xFFFFFFBF
_UNIX_QUEUE, _UNIX_MEMORY, _INET_MEMORY = 4, 5, 7


class UsageMeter:
    """Of everything but the supervisor. Each `poll` brings the figures up to date."""

    def __init__(self) -> None:
        self.cpu_seconds, self.threads = 0.0, 0
        self._living: dict[tuple[str, bytes], tuple[int, int]] = {}
        """Each process's own ticks and page faults, by its id and its start."""
        self._ended_ticks = self._ended_faults = self._faults = 0
        self._folders: list[str] = []
        self._extents: dict[bytes, int] = {}

    def poll(self) -> None:
        """A child that nobody waits for is in no parent's totals, so what was last seen of each is added up too."""
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        living, ticks, faults, self.threads, self._folders = {}, 0, reaped.ru_minflt, 0, []
        for name in os.listdir("/proc"):
            if name.isdigit() and name != "1" and (fields := _read(f"/proc/{name}/stat").rpartition(b")")[2].split()):
                living[name, fields[19]] = int(fields[11]) + int(fields[12]), int(fields[7])
                ticks += sum(map(int, fields[11:15]))
                faults += int(fields[7]) + int(fields[8])
                self.threads += int(fields[17])
                # Once the first thread has ended, only the others show the process's memory.
                self._folders += _entries(f"/proc/{name}/task")[-1:] if fields[0] == b"Z" else [name]
        for ended in self._living.keys() - living.keys():
            self._ended_ticks += self._living[ended][0]
            self._ended_faults += self._living[ended][1]
        self._living, second = living, os.sysconf("SC_CLK_TCK")
        seen = self._ended_ticks + sum(own for own, _ in living.values())
        self.cpu_seconds = max(reaped.ru_utime + reaped.ru_stime + ticks / second, seen / second)
        self._faults = max(faults, self._ended_faults + sum(own for _, own in living.values()))

    def holds_more_than(self, limit: int) -> bool:
        """Whether memory exceeds `limit` bytes: what the processes map, and what the kernel holds for them."""
        private, mapped = _socket_bytes(), 0
        for folder in self._folders:
            status = _status(folder)
            mapped += status[b"RssShmem"] << 10
            private += (status[b"VmRSS"] - status[b"RssShmem"] + status[b"VmSwap"] + status[b"VmPTE"]) << 10
            if status[b"FDSize"] > _FEW_DESCRIPTORS:  # Each may be a pipe.
                private += _PIPE_BYTES * (len(_entries(f"/proc/{folder}/fd")) or status[b"FDSize"])
        shared = stored_bytes(MEMORY_FILES) + stored_bytes("/dev/shm") + _system_v_bytes()
        # Each page of a shared mapping took a fault, which bounds a sparse one and mostly spares us the search.
        if private + shared + self._faults * _PAGE > limit:
            shared += min(self._faults * _PAGE, self._shared_mappings())
        return private + max(mapped, shared) > limit

    def _shared_mappings(self) -> int:
        """The size of the anonymous ones. Their pages stay while any part is mapped, resident in a process or not."""
        extents: dict[bytes, int] = {}
        for folder in self._folders:
            maps = _read(f"/proc/{folder}/maps")
            for line in maps.splitlines() if b"/dev/zero" in maps or b"[anon_shmem" in maps else ():
                span, access, offset, _, inode, *name = line.split()
                if name and name[0].startswith((b"/dev/zero", b"[anon_shmem")) and access.endswith(b"s"):
                    start, end = (int(part, 16) for part in span.split(b"-"))
                    known = extents.get(inode, self._extents.get(inode, 0))
                    extents[inode] = max(known, int(offset, 16) + end - start)
        self._extents = extents
        return sum(extents.values())


def stored_bytes(folder: str) -> int:
    """Of a file system in memory. An empty file costs memory too, so each counts as one block."""
    disk = os.statvfs(folder)
    return max(disk.f_blocks - disk.f_bfree, disk.f_files - disk.f_ffree) * disk.f_frsize


def _read(path: str) -> bytes:
    """Empty if its process has gone, or the kernel lacks it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _status(process: str) -> dict[bytes, int]:
    """Sizes are in KB."""
    found = dict.fromkeys((b"FDSize", b"RssShmem", b"VmPTE", b"VmRSS", b"VmSwap"), 0)
    for line in _read(f"/proc/{process}/status").split(b"\n"):
        name, _, value = line.partition(b":")
        if name in found:
            found[name] = int(value.split()[0])
    return found


def _system_v_bytes() -> int:
    """Shared segments, message queues and semaphores, which outlive the process that made them."""
    sizes = {b"rss": 1, b"swap": 1, b"cbytes": 2, b"qnum": _IPC_ITEM_BYTES, b"nsems": _IPC_ITEM_BYTES}
    total = 0
    for kind in ("shm", "msg", "sem"):
        titles, *rows = [line.split() for line in _read(f"/proc/sysvipc/{kind}").splitlines()] or [[]]
        columns = [(index, sizes[title]) for index, title in enumerate(titles) if title in sizes]
        total += sum(int(row[index]) * size for row in rows for index, size in columns)
    return total


def _socket_bytes() -> int:
    """What the buffers of this network namespace's sockets hold."""
    words = _read("/proc/net/sockstat").split()
    if (count := int(words[2]) if words else 0) <= _FEW_SOCKETS:
        return 0
    sizes = _described(struct.pack("BBxxIII8x", _socket.AF_UNIX, 0, _BUT_TIME_WAIT, 0, 0x30), 16, _UNIX_MEMORY)
    for family in (_socket.AF_INET, _socket.AF_INET6):
        for protocol in (_socket.IPPROTO_TCP, _socket.IPPROTO_UDP):
            request = struct.pack("BBBxI48x", family, protocol, 1 << (_INET_MEMORY - 1), _BUT_TIME_WAIT)
            sizes += _described(request, 72, _INET_MEMORY)
    return sum(sizes) + max(0, count - len(sizes)) * _SOCKET_BYTES


def _described(request: bytes, header_size: int, memory: int) -> list[int]:
    """The bytes in each socket that `sock_diag` lists for `request`. `memory` is the attribute that tells them."""
    sizes = []
    for message in _dump(request):
        attributes, at = {}, header_size
        while at < len(message):
            length, kind = struct.unpack_from("HH", message, at)
            attributes[kind], at = message[at + 4 : at + length], at + (length + 3 & ~3)
        if memory in attributes:
            received, _, sending, _, _, queued = struct.unpack_from("6I", attributes[memory])
            if memory == _UNIX_MEMORY:  # Its data is charged to the sender, which is not listed once it has closed.
                received = struct.unpack_from("I", attributes.get(_UNIX_QUEUE, bytes(4)))[0]
            sizes.append(_PAGE + received + max(sending, queued))
    return sizes


def _dump(request: bytes) -> list[bytes]:
    """The bodies of the kernel's answers, of which there are none if it lacks the module."""
    messages: list[bytes] = []
    try:
        kernel = _socket.socket(_NETLINK, _socket.SOCK_RAW, _SOCK_DIAG)
    except OSError:
        return messages
    try:
        kernel.send(struct.pack("IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            data, at = kernel.recv(1 << 16), 0
            while at < len(data):
                length, kind = struct.unpack_from("IH", data, at)
                if kind != _BY_FAMILY:
                    return messages
                messages.append(data[at + 16 : at + length])
                at += length + 3 & ~3
    except OSError:
        return messages
    finally:
        kernel.close()
