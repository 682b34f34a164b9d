"""The filter on a sandbox's system calls. It refuses what Docker's default profile does, and what hides memory.

It runs on the sandbox's interpreter, so it imports only the standard library. The filter is a program in classic BPF,
which is a list of (code, skip if true, skip if false, operand).
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from collections.abc import Callable

_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1), "riscv64": (0xC00000F3, 1)}
"""The kernel's name for each, and which of a call's two numbers it uses."""
_MACHINE = os.uname().machine
_IS_SUPPORTED = _MACHINE in _ARCHITECTURES and sys.maxsize > 1 << 32
# Each call has its number on x86_64, and its number in the kernel's generic table if it is there.
REFUSED = {
    "acct": (163, 89),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chroot": (161, 51),
    "clock_settime": (227, 112),
    "delete_module": (176, 106),
    "fanotify_init": (300, 262),
    "finit_module": (313, 273),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "fspick": (433, 433),
    "get_mempolicy": (239, 236),
    "init_module": (175, 105),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425),
    "ioperm": (173, None),
    "iopl": (172, None),
    "kcmp": (312, 272),
    "kexec_file_load": (320, 294),
    "kexec_load": (246, 104),
    "keyctl": (250, 219),
    "lookup_dcookie": (212, 18),
    "mbind": (237, 235),
    "migrate_pages": (256, 238),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "move_pages": (279, 239),
    "open_by_handle_at": (304, 265),
    "open_tree": (428, 428),
    "perf_event_open": (298, 241),
    "pidfd_getfd": (438, 438),
    "pivot_root": (155, 41),
    "process_madvise": (440, 440),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "reboot": (169, 142),
    "request_key": (249, 218),
    "set_mempolicy": (238, 237),
    "set_mempolicy_home_node": (450, 450),
    "setdomainname": (171, 162),
    "sethostname": (170, 161),
    "setns": (308, 268),
    "settimeofday": (164, 170),
    "swapoff": (168, 225),
    "swapon": (167, 224),
    "sysfs": (139, None),
    "syslog": (103, 116),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "uselib": (134, None),
    "userfaultfd": (323, 282),
    "ustat": (136, None),
    "vhangup": (153, 58),
    "_sysctl": (156, None),
}
ABSENT = {"clone3": (435, 435), "memfd_secret": (447, 447), "vmsplice": (278, 75)}
"""These fail as if absent, so that callers fall back. A filter cannot read clone3's flags; the rest hide memory."""
OTHERS = {
    "clone": (56, 220),
    "close_range": (436, 436),
    "memfd_create": (319, 279),
    "mmap": (9, 222),
    "personality": (135, 92),
    "prlimit64": (302, 261),
    "seccomp": (317, 277),
    "socket": (41, 198),
    "socketpair": (53, 199),
}
"""Calls that are judged by their arguments, and `seccomp` itself."""
_FOR_MAKING_COPIES = ("clone", "keyctl", "mount")
_NEWEST_CALL = 456
"""Calls with higher numbers have not been judged, and fail as if absent. That includes all of x32's."""
_FAMILIES = 1, 2, 10, 16  # Unix, IPv4, IPv6 and netlink. Others, such as vsock, can lead out of a network namespace.
_PERSONALITIES = 0, 0x8, 0x20000, 0x20008, 0xFFFFFFFF
_CLONE_NAMESPACES = 0x7E020000
_CLONE_THREAD = 0x10000
_CLONE_FILES = 0x400
_CLOSE_RANGE_UNSHARE = 2
_MAP_SHARED_ANONYMOUS = 0x21
_MFD_CLOEXEC = 0x1
_MFD_PLAIN = 0x19  # A plain file can stand for one without seals or huge pages.

# BPF's instruction codes.
_LOAD = 0x20
_AND = 0x54
_EQUALS = 0x15
_ABOVE = 0x25
_HAS_BITS = 0x45
_RETURN = 0x06
# Offsets in the description of a call that the filter is given.
_NUMBER = 0
_ARCHITECTURE = 4
_ARGUMENTS = 16
# The instructions that end the filter.
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_ASK_SUPERVISOR = (_RETURN, 0, 0, 0x7FC00000)
_REFUSE = (_RETURN, 0, 0, 0x50000 | errno.EPERM)
_NO_SUCH_CALL = (_RETURN, 0, 0, 0x50000 | errno.ENOSYS)
# The operation and flags of `seccomp`, and the `ioctl` requests of its listener.
_SET_FILTER = 1
_KEEP_SPECULATION = 4
_NEW_LISTENER = 8
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_DESCRIPTOR = 0x40182103
_CONTINUE = 1
_CAN_CONTINUE = [int(part) for part in os.uname().release.split(".")[:2] if part.isdigit()] >= [5, 5]
"""Whether the supervisor can let a call that it was asked about go ahead."""

_system_call = ctypes.CDLL(None, use_errno=True).syscall


def confine(required: bool, parent: bool = False) -> int | None:
    """Filter the system calls of this process and all that it starts. Raise if that is `required` and fails.

    Return the descriptor for `serve_call`, if the kernel gives one. A warm `parent` keeps the calls that make its
    copies, each of which then adds the whole filter.
    """
    if not _IS_SUPPORTED:
        return None
    number = OTHERS["seccomp"][_ARCHITECTURES[_MACHINE][1]]
    preferred = (_KEEP_SPECULATION, _ALLOW) if parent else (_KEEP_SPECULATION | _NEW_LISTENER, _ASK_SUPERVISOR)
    fallback = (0, _NO_SUCH_CALL)  # For an old kernel, or an outer sandbox that has a listener of its own.
    spared = _FOR_MAKING_COPIES if parent else ()
    for flags, memfd in (preferred, fallback) if parent or _CAN_CONTINUE else (fallback,):
        code = _USUAL_FILTER if memfd == _ASK_SUPERVISOR else _assemble(memfd, spared)
        header = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        listener = _system_call(*map(ctypes.c_long, (number, _SET_FILTER, flags)), header)
        if listener >= 0:
            return int(listener) if flags & _NEW_LISTENER else None
    if required:
        raise OSError(f"cannot filter system calls: {os.strerror(ctypes.get_errno())}")
    return None


def filter_program(machine: str, memfd: tuple[int, ...], spared: tuple[str, ...]) -> list[tuple[int, ...]]:
    """Return the filter's instructions. `memfd` answers a plain `memfd_create`, and `spared` calls are allowed.

    If that answer is to ask the supervisor, it is also told of each anonymous shared mapping.
    """
    rules: dict[str, list[tuple[int, ...]]] = {name: [_REFUSE] for name in REFUSED}
    rules.update({name: [_NO_SUCH_CALL] for name in ABSENT})
    rules["socket"] = rules["socketpair"] = _allow_if_first_argument_in(_FAMILIES)
    rules["personality"] = _allow_if_first_argument_in(_PERSONALITIES)
    # The supervisor has the command's user id, which could otherwise take away its memory or its descriptors.
    rules["prlimit64"] = [_load_argument(0), (_EQUALS, 0, 1, 1), _REFUSE, _ALLOW]
    rules["memfd_create"] = [_load_argument(1), (_HAS_BITS, 0, 1, 0xFFFFFFFF & ~_MFD_PLAIN), _NO_SUCH_CALL, memfd]
    if memfd == _ASK_SUPERVISOR:
        is_anonymous_and_shared = [(_AND, 0, 0, _MAP_SHARED_ANONYMOUS), (_EQUALS, 0, 1, _MAP_SHARED_ANONYMOUS)]
        rules["mmap"] = [_load_argument(3), *is_anonymous_and_shared, _ASK_SUPERVISOR, _ALLOW]
    # Descriptors are counted by process, so no thread may have a table of its own.
    rules["close_range"] = [_load_argument(2), (_HAS_BITS, 0, 1, _CLOSE_RANGE_UNSHARE), _NO_SUCH_CALL, _ALLOW]
    thread_with_own_table = [(_AND, 0, 0, _CLONE_THREAD | _CLONE_FILES), (_EQUALS, 0, 1, _CLONE_THREAD)]
    rules["clone"] = [_load_argument(0), (_HAS_BITS, 2, 0, _CLONE_NAMESPACES), *thread_with_own_table, _REFUSE, _ALLOW]
    architecture, column = _ARCHITECTURES[machine]
    steps: list[tuple[int, ...]] = [(_LOAD, 0, 0, _ARCHITECTURE), (_EQUALS, 1, 0, architecture), _NO_SUCH_CALL]
    steps += [(_LOAD, 0, 0, _NUMBER), (_ABOVE, 0, 1, _NEWEST_CALL), _NO_SUCH_CALL]
    for name, numbers in (*REFUSED.items(), *ABSENT.items(), *OTHERS.items()):
        if name in rules and name not in spared and (number := numbers[column]) is not None:
            steps += [(_EQUALS, 0, len(rules[name]), number), *rules[name]]
    return [*steps, _ALLOW]


def _assemble(memfd: tuple[int, ...], spared: tuple[str, ...]) -> ctypes.Array[ctypes.c_char]:
    """Pack this machine's filter into the bytes that the kernel takes."""
    code = (
        b"".join(struct.pack("HBBI", *step) for step in filter_program(_MACHINE, memfd, spared))
        if _IS_SUPPORTED
        else b""
    )
    return ctypes.create_string_buffer(code, len(code))


def _load_argument(index: int) -> tuple[int, ...]:
    """Return the instruction that loads the low half of an argument, which is all that the kernel reads of these."""
    return _LOAD, 0, 0, _ARGUMENTS + 8 * index


def _allow_if_first_argument_in(values: tuple[int, ...]) -> list[tuple[int, ...]]:
    tests = [(_EQUALS, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [_load_argument(0), *tests, _REFUSE, _ALLOW]


def serve_call(listener: int, folder: str, on_mapping: Callable[[int, int], None]) -> None:
    """Answer the call that is waiting for the supervisor.

    `memfd_create` gets a file in `folder`. An anonymous shared `mmap` goes ahead, once `on_mapping` has been given
    the caller's thread and the length.
    """
    call = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, call)
    except OSError:  # The caller has been interrupted.
        return
    call_id, thread, number, second_argument = struct.unpack_from("QI4xi20xQ", call)
    if number == OTHERS["mmap"][_ARCHITECTURES[_MACHINE][1]]:
        on_mapping(thread, second_argument)
        answer = 0, 0, _CONTINUE
    else:
        answer = (*_hand_over_file(listener, call_id, second_argument, folder), 0)
    try:
        fcntl.ioctl(listener, _SEND, struct.pack("QqiI", call_id, *answer))
    except OSError:
        return


def _hand_over_file(listener: int, call_id: int, flags: int, folder: str) -> tuple[int, int]:
    """Give a caller of `memfd_create` a nameless file in `folder`. Return its descriptor, and minus the error if any.

    No one but a cgroup can count a real one, once it is only mapped in part or in flight on a socket. The folder's
    file system counts its files wherever they are.
    """
    file = None
    try:
        file = os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o700)
        addition = struct.pack("Q4I", call_id, 0, file, 0, os.O_CLOEXEC if flags & _MFD_CLOEXEC else 0)
        return fcntl.ioctl(listener, _ADD_DESCRIPTOR, bytearray(addition)), 0
    except OSError as error:  # Before Linux 5.9, no descriptor can be handed over.
        return 0, -(errno.EMFILE if error.errno == errno.EMFILE else errno.ENOSYS)
    finally:
        if file is not None:
            os.close(file)


_USUAL_FILTER = _assemble(_ASK_SUPERVISOR, ())
"""Made on import, so that a warm parent's copies need not."""
