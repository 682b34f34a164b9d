"""Measure what a sandbox's processes use, from inside its namespaces and without a cgroup.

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
_FEW_DESCRIPTORS = 256
_FEW_SOCKETS = 4
_PIPE_BYTES = 2 * _PAGE
"""What a pipe can hold once its user's pipes have 64 MB in all."""
_SOCKET_BYTES = 256 << 10
"""For a socket that the kernel does not describe: a full buffer of the usual size."""
_IPC_ITEM_BYTES = 64

# Positions in `/proc/PID/stat`, counted from after the program's name.
_STATE = 0
_FAULTS = 7
_CHILD_FAULTS = 8
_USER_TICKS = 11
_SYSTEM_TICKS = 12
_CHILD_USER_TICKS = 13
_CHILD_SYSTEM_TICKS = 14
_THREADS = 17
_START_TIME = 19

# The netlink protocol `sock_diag`, which lists sockets, and the attributes of its answers.
_NETLINK = 16
_SOCK_DIAG = 4
_DUMP = 0x301
_BY_FAMILY = 20
_BUT_TIME_WAIT = 0xFFFFFFBF
_UNIX_QUEUE = 4
_UNIX_MEMORY = 5
_INET_MEMORY = 7


class UsageMeter:
    """Measures every process in the sandbox but the supervisor. Each `poll` brings the figures up to date."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self.threads = 0
        self._living: dict[tuple[str, bytes], tuple[int, int]] = {}
        """Each process's own ticks and page faults, by its id and its start time."""
        self._ended_ticks = 0
        self._ended_faults = 0
        self._faults = 0
        self._folders: list[str] = []
        """The folder under `/proc` that shows each process's memory."""
        self._mappings = SharedMappings()

    def poll(self) -> None:
        """Read every process's CPU time, page faults and threads from `/proc`.

        A child that nobody waits for is in no parent's totals. So what was last seen of each process is added up too,
        and the larger of the two sums counts.
        """
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        living = {}
        ticks = 0
        faults = reaped.ru_minflt
        self.threads = 0
        self._folders = []
        for pid in os.listdir("/proc"):
            if not pid.isdigit() or pid == "1":
                continue
            fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            if not fields:
                continue
            own_ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
            own_faults = int(fields[_FAULTS])
            living[pid, fields[_START_TIME]] = own_ticks, own_faults
            ticks += own_ticks + int(fields[_CHILD_USER_TICKS]) + int(fields[_CHILD_SYSTEM_TICKS])
            faults += own_faults + int(fields[_CHILD_FAULTS])
            self.threads += int(fields[_THREADS])
            # Once the first thread has ended, only the others show the process's memory.
            self._folders += _entries(f"/proc/{pid}/task")[-1:] if fields[_STATE] == b"Z" else [pid]
        for ended in self._living.keys() - living.keys():
            last_ticks, last_faults = self._living[ended]
            self._ended_ticks += last_ticks
            self._ended_faults += last_faults
        self._living = living
        ticks_per_second = os.sysconf("SC_CLK_TCK")
        seen_ticks = self._ended_ticks + sum(count for count, _ in living.values())
        seen_faults = self._ended_faults + sum(count for _, count in living.values())
        waited_for_seconds = reaped.ru_utime + reaped.ru_stime + ticks / ticks_per_second
        self.cpu_seconds = max(waited_for_seconds, seen_ticks / ticks_per_second)
        self._faults = max(faults, seen_faults)

    def holds_more_than(self, limit: int) -> bool:
        """Return whether memory exceeds `limit` bytes: what the processes map, and what the kernel holds for them."""
        private = _socket_bytes()
        mapped = 0
        for folder in self._folders:
            status = _status(folder)
            mapped += status[b"RssShmem"] << 10
            private += (status[b"VmRSS"] - status[b"RssShmem"] + status[b"VmSwap"] + status[b"VmPTE"]) << 10
            if status[b"FDSize"] > _FEW_DESCRIPTORS:  # Each may be a pipe.
                private += _PIPE_BYTES * (len(_entries(f"/proc/{folder}/fd")) or status[b"FDSize"])
        shared = stored_bytes(MEMORY_FILES) + stored_bytes("/dev/shm") + _system_v_bytes()
        # Each page of a shared mapping took a fault, which bounds a sparse one and mostly spares us the search.
        if private + shared + self._faults * _PAGE > limit:
            shared += min(self._faults * _PAGE, self._mappings.measure(self._folders))
        return private + max(mapped, shared) > limit

    def expect_mapping(self, thread: int, length: int) -> None:
        """Note that a thread is about to make an anonymous shared mapping."""
        self.poll()
        self._mappings.measure(self._folders)
        self._mappings.expect(thread, length)


class SharedMappings:
    """The sizes of the anonymous shared mappings.

    All of a mapping's pages stay while any part of it is mapped, and `/proc` shows only that part. So its size is taken
    from the call that made it, which waits until the mappings of earlier calls have been measured.
    """

    def __init__(self) -> None:
        self._sizes: dict[bytes, int] = {}
        """By inode."""
        self._expected: dict[int, int] = {}
        """The length that each thread last asked for, unless that mapping has been seen whole."""
        self._total_asked = 0

    def expect(self, thread: int, length: int) -> None:
        """Note the length that a thread asks for. Its earlier mappings must have been measured."""
        self._expected[thread] = length + -length % _PAGE
        self._total_asked += length

    def measure(self, processes: list[str]) -> int:
        """Return the size of the mappings that these processes have, given as folders under `/proc`."""
        ended = [thread for thread in self._expected if not os.path.exists(f"/proc/{thread}")]
        extents, is_complete = _shared_extents(processes)
        largest = max(self._expected.values(), default=0)
        is_seen_whole = any(extent == largest for inode, extent in extents.items() if inode not in self._sizes)
        for inode, extent in extents.items():
            self._sizes[inode] = max(extent, self._sizes.get(inode, largest))
        total = sum(self._sizes[inode] for inode in extents)
        if not is_complete:
            return max(total, self._total_asked)
        askers = [thread for thread, length in self._expected.items() if length == largest]
        for thread in {*ended, *(askers if is_seen_whole and len(askers) == 1 else ())}:
            del self._expected[thread]
        return total


def _shared_extents(processes: list[str]) -> tuple[dict[bytes, int], bool]:
    """Return how far each anonymous shared mapping is mapped, by inode, and whether every process let us look."""
    extents: dict[bytes, int] = {}
    is_complete = True
    for process in processes:
        maps = _read(f"/proc/{process}/maps")
        if not maps and _status(process)[b"VmRSS"]:
            is_complete = False
        if b"/dev/zero" not in maps and b"[anon_shmem" not in maps:
            continue
        for line in maps.rstrip(b"\n").split(b"\n"):  # A file's name may hold a carriage return.
            span, access, offset, _, inode, *name = line.split()
            if name and name[0].startswith((b"/dev/zero", b"[anon_shmem")) and access.endswith(b"s"):
                start, end = (int(part, 16) for part in span.split(b"-"))
                extents[inode] = max(extents.get(inode, 0), int(offset, 16) + end - start)
    return extents, is_complete


def stored_bytes(folder: str) -> int:
    """Return the bytes used in a file system in memory. An empty file costs memory too, so it counts as a block."""
    disk = os.statvfs(folder)
    return max(disk.f_blocks - disk.f_bfree, disk.f_files - disk.f_ffree) * disk.f_frsize


def _read(path: str) -> bytes:
    """Read a file of `/proc`. It is empty if its process has gone, or if the kernel lacks it."""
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
    """Read the size of a process's descriptor table, and its memory figures in KB."""
    figures = dict.fromkeys((b"FDSize", b"RssShmem", b"VmPTE", b"VmRSS", b"VmSwap"), 0)
    for line in _read(f"/proc/{process}/status").split(b"\n"):
        name, _, value = line.partition(b":")
        if name in figures:
            figures[name] = int(value.split()[0])
    return figures


def _system_v_bytes() -> int:
    """Return the size of shared segments, message queues and semaphores, which outlive the process that made them."""
    sizes = {b"rss": 1, b"swap": 1, b"cbytes": 2, b"qnum": _IPC_ITEM_BYTES, b"nsems": _IPC_ITEM_BYTES}
    total = 0
    for kind in ("shm", "msg", "sem"):
        titles, *rows = [line.split() for line in _read(f"/proc/sysvipc/{kind}").splitlines()] or [[]]
        columns = [(index, sizes[title]) for index, title in enumerate(titles) if title in sizes]
        total += sum(int(row[index]) * size for row in rows for index, size in columns)
    return total


def _socket_bytes() -> int:
    """Return the bytes in the buffers of this network namespace's sockets. A few sockets count as none."""
    words = _read("/proc/net/sockstat").split()
    count = int(words[2]) if words else 0
    if count <= _FEW_SOCKETS:
        return 0
    sizes = _socket_sizes(struct.pack("BBxxIII8x", _socket.AF_UNIX, 0, _BUT_TIME_WAIT, 0, 0x30), 16, _UNIX_MEMORY)
    for family in (_socket.AF_INET, _socket.AF_INET6):
        for protocol in (_socket.IPPROTO_TCP, _socket.IPPROTO_UDP):
            request = struct.pack("BBBxI48x", family, protocol, 1 << (_INET_MEMORY - 1), _BUT_TIME_WAIT)
            sizes += _socket_sizes(request, 72, _INET_MEMORY)
    return sum(sizes) + max(0, count - len(sizes)) * _SOCKET_BYTES


def _socket_sizes(request: bytes, header_size: int, memory: int) -> list[int]:
    """Return the bytes in each socket that `sock_diag` lists for `request`, as its attribute `memory` gives them."""
    sizes = []
    for message in _query_sock_diag(request):
        attributes = {}
        offset = header_size
        while offset < len(message):
            length, kind = struct.unpack_from("HH", message, offset)
            attributes[kind] = message[offset + 4 : offset + length]
            offset += _aligned(length)
        if memory in attributes:
            received, _, sending, _, _, queued = struct.unpack_from("6I", attributes[memory])
            if memory == _UNIX_MEMORY:  # Its data is charged to the sender, which is not listed once it has closed.
                received = struct.unpack_from("I", attributes.get(_UNIX_QUEUE, bytes(4)))[0]
            sizes.append(_PAGE + received + max(sending, queued))
    return sizes


def _query_sock_diag(request: bytes) -> list[bytes]:
    """Send the kernel a request, and return the bodies of its answers. There are none if it lacks the module."""
    messages: list[bytes] = []
    try:
        kernel = _socket.socket(_NETLINK, _socket.SOCK_RAW, _SOCK_DIAG)
    except OSError:
        return messages
    try:
        kernel.send(struct.pack("IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            data = kernel.recv(1 << 16)
            offset = 0
            while offset < len(data):
                length, kind = struct.unpack_from("IH", data, offset)
                if kind != _BY_FAMILY:
                    return messages
                messages.append(data[offset + 16 : offset + length])
                offset += _aligned(length)
    except OSError:
        return messages
    finally:
        kernel.close()


def _aligned(length: int) -> int:
    """Round a length up to a multiple of four bytes, as netlink does."""
    return (length + 3) & ~3
