"""A script that enters fresh Linux namespaces, builds a root from nothing and starts the supervisor.

Run with `python -I -S`, so it imports only the standard library and its neighbours.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

libc = ctypes.CDLL(None, use_errno=True)
# Mount, cgroup, host name, IPC, user, pid and network.
NAMESPACES = 0x20000 | 0x2000000 | 0x4000000 | 0x8000000 | 0x10000000 | 0x20000000 | 0x40000000
_RDONLY, _NOSUID, _NODEV, _NOEXEC, _REMOUNT = 1, 2, 4, 8, 32
NO_DEVICES = _NOSUID | _NODEV
_BIND, _REC, _PRIVATE, _DETACH = 1 << 12, 1 << 14, 1 << 18, 2
_PR_SET_PDEATHSIG, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 1, 24, 38
_SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41, "riscv64": 41, "ppc64le": 203, "s390x": 217}
_SYS_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219, "ppc64le": 271, "s390x": 280}
_NEW, _OLD = "/new", "/old"


def check(status: int, action: str) -> None:
    if status < 0:
        raise OSError(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def write(path: str, text: str) -> None:
    with open(path, "wb") as file:  # Text would import a codec, which is out of reach while the root is built.
        file.write(text.encode())


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = map(os.fsencode, (source, target, kind))
    check(libc.mount(*arguments, ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def tmpfs(target: str, options: str, flags: int = 0) -> None:
    os.makedirs(target, exist_ok=True)
    mount("tmpfs", target, "tmpfs", _NOSUID | _NODEV | flags, options)


def scratch(target: str, megabytes: int, user: int) -> None:
    """It is the user's, because git refuses a repository in a folder of someone else's."""
    tmpfs(target, f"mode=1777,uid={user},gid={user},size={megabytes}m,nr_inodes={megabytes * 256}")


def own_processes(root: str, may_nest: bool = False) -> None:
    """Show only this namespace's processes. In a nested user namespace a command could mount a disk with no cap."""
    mount("proc", f"{root}/proc", "proc", NO_DEVICES | _NOEXEC)
    if not may_nest:
        write(f"{root}/proc/sys/user/max_user_namespaces", "0")


def _bind(source: str, target: str, read_only: bool = True) -> None:
    if not os.path.exists(target):
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
        if not os.path.isdir(source):
            write(target, "")
    mount(source, target, flags=_BIND | _REC)
    if read_only:
        # A user namespace may not clear a flag that the host set; the kernel keeps the atime ones itself.
        noexec = os.statvfs(target).f_flag & _NOEXEC
        mount("", target, flags=_REMOUNT | _BIND | _RDONLY | _NOSUID | _NODEV | noexec)


def _pivot(new_root: str, put_old: str) -> None:
    number = _SYS_PIVOT_ROOT[os.uname().machine]
    check(libc.syscall(number, new_root.encode(), put_old.encode()), "change the root")


def _unshare(user: int, is_root: bool) -> None:
    if not is_root:
        uid, gid = os.geteuid(), os.getegid()
        check(libc.unshare(NAMESPACES), "create a user namespace")
        write("/proc/self/setgroups", "deny")
        write("/proc/self/uid_map", f"{user} {uid} 1")
        write("/proc/self/gid_map", f"{user} {gid} 1")
        return
    # The host's root could write kernel settings even without capabilities, so the command must be another
    # user. Only a process that stays outside may map more than one.
    reader, writer = os.pipe()
    inside = os.getpid()
    if (outside := os.fork()) == 0:
        os.close(writer)
        for name in ("uid_map", "gid_map") if os.read(reader, 1) else ():
            with open(f"/proc/self/{name}") as file:
                ranges = [line.split() for line in file]
            write(f"/proc/{inside}/{name}", "".join(f"{first} {first} {size}\n" for first, _, size in ranges))
        os._exit(0)
    check(libc.unshare(NAMESPACES), "create a user namespace")
    os.write(writer, b".")
    os.waitpid(outside, 0)


def _build_root(request: dict[str, Any]) -> None:
    mount("", "/", flags=_REC | _PRIVATE)
    # Pivot twice, so that the staging folder hides nothing that is still to be mounted.
    tmpfs("/tmp", "mode=755")
    os.mkdir("/tmp" + _OLD)
    _pivot("/tmp", "/tmp" + _OLD)
    os.chdir("/")
    tmpfs(_NEW, "mode=755")
    for path, megabytes in request["scratch"].items():
        scratch(_NEW + path, megabytes, request["user"])
    for path, source in request["read_only"].items():
        _bind(_OLD + source, _NEW + path)
    for path in request["hidden"]:
        if os.path.isdir(_NEW + path):
            tmpfs(_NEW + path, "mode=755", _RDONLY)
    for name in ("null", "zero", "full", "random", "urandom"):
        _bind(f"{_OLD}/dev/{name}", f"{_NEW}/dev/{name}", read_only=False)
    os.mkdir(f"{_NEW}/dev/pts")
    mount("devpts", f"{_NEW}/dev/pts", "devpts", _NOSUID | _NOEXEC, "newinstance,ptmxmode=0666,max=64")
    for path, target in request["links"].items():
        os.symlink(target, _NEW + path)
    for path, text in request["texts"].items():
        os.makedirs(os.path.dirname(_NEW + path), exist_ok=True)
        write(_NEW + path, text)
    os.mkdir(f"{_NEW}/proc")
    own_processes(_NEW, may_nest=request.get("parent", False))
    os.chdir(_NEW)
    _pivot(".", ".")
    check(libc.umount2(b".", _DETACH), "detach the host's root")
    os.chdir("/")
    mount("", "/", flags=_REMOUNT | _BIND | _RDONLY | _NOSUID | _NODEV)


def raise_loopback() -> None:
    descriptor = libc.socket(2, 2, 0)  # AF_INET, SOCK_DGRAM
    fcntl.ioctl(descriptor, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
    os.close(descriptor)


def drop_privileges(user: int, is_root: bool) -> None:
    libc.syscall(_SYS_KEYCTL[os.uname().machine], 1, None)  # Leave the login session's keyring.
    for capability in range(64):
        libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    if is_root:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
    check(libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)), "drop capabilities")
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges")
    libc.prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)


def main() -> None:
    package = sys.modules["flywheel_sandbox"] = type(sys)("flywheel_sandbox")
    package.__path__ = [os.path.dirname(__file__)]
    supervisor = __import__("flywheel_sandbox.supervisor").supervisor
    request = json.loads(sys.stdin.buffer.readline())
    is_root = os.geteuid() == 0
    os.umask(0o022)
    _unshare(request["user"], is_root)
    if pid := os.fork():  # The child is process 1 of the new namespace.
        os.waitpid(pid, 0)
        os._exit(0)
    libc.sethostname(b"sandbox", 7)
    raise_loopback()
    _build_root(request)
    drop_privileges(request["user"], is_root)
    supervisor.supervise(request, sys.stdin.buffer)
    os._exit(0)


if __name__ == "__main__":
    main()
