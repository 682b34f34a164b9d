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

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from .messages import SupervisorRequest

_libc = ctypes.CDLL(None, use_errno=True)
# Mount, cgroup, host name, IPC, user, pid and network.
NAMESPACES = 0x20000 | 0x2000000 | 0x4000000 | 0x8000000 | 0x10000000 | 0x20000000 | 0x40000000
# Flags of `mount`.
_RDONLY = 1
_NOSUID = 2
_NODEV = 4
_NOEXEC = 8
_REMOUNT = 32
_BIND = 1 << 12
_REC = 1 << 14
_PRIVATE = 1 << 18
NO_DEVICES = _NOSUID | _NODEV
_DETACH = 2  # A flag of `umount2`.
_PR_SET_PDEATHSIG = 1
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41, "riscv64": 41, "ppc64le": 203, "s390x": 217}
_SYS_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219, "ppc64le": 271, "s390x": 280}
_DEVICES = {"null": "null", "zero": "full", "full": "full", "random": "random", "urandom": "urandom"}
"""The host's device for each. `full` reads as `zero` does but cannot be mapped, which would hide shared memory."""
_NEW_ROOT = "/new"
_OLD_ROOT = "/old"


def _check(status: int, action: str) -> None:
    """Raise `OSError` if a call to the C library failed. `action` completes the message "cannot ..."."""
    if status < 0:
        raise OSError(f"cannot {action}: {os.strerror(ctypes.get_errno())}")


def write_file(path: str, text: str) -> None:
    """Write text to a file as UTF-8."""
    with open(path, "wb") as file:  # Text would import a codec, which is out of reach while the root is built.
        file.write(text.encode())


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    """Call `mount(2)`, and raise `OSError` if it fails."""
    arguments = map(os.fsencode, (source, target, kind))
    _check(_libc.mount(*arguments, ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def _mount_tmpfs(target: str, options: str, flags: int = 0) -> None:
    os.makedirs(target, exist_ok=True)
    mount("tmpfs", target, "tmpfs", _NOSUID | _NODEV | flags, options)


def mount_scratch(target: str, megabytes: int, user: int) -> None:
    """Mount a writable folder in memory. `user` owns it, since git refuses a repository that someone else owns."""
    _mount_tmpfs(target, f"mode=1777,uid={user},gid={user},size={megabytes}m,nr_inodes={megabytes * 256}")


def mount_overlay(target: str, lower: str, scratch: str, megabytes: int, user: int) -> None:
    """Mount a writable view of the folder `lower`, whose changes are kept in memory at `scratch`."""
    mount_scratch(scratch, megabytes, user)
    os.makedirs(target, exist_ok=True)
    for name in ("upper", "staging"):
        os.mkdir(f"{scratch}/{name}")
    os.chmod(f"{scratch}/upper", 0o1777)
    os.chown(f"{scratch}/upper", user, user)
    folders = f"lowerdir={lower},upperdir={scratch}/upper,workdir={scratch}/staging"
    mount("overlay", target, "overlay", NO_DEVICES, f"{folders},userxattr")


def mount_proc(root: str, may_nest: bool = False) -> None:
    """Mount a `/proc` that shows only this namespace's processes.

    Unless `may_nest`, also forbid nested user namespaces, in which a command could mount a disk with no size limit.
    """
    mount("proc", f"{root}/proc", "proc", NO_DEVICES | _NOEXEC)
    if not may_nest:
        write_file(f"{root}/proc/sys/user/max_user_namespaces", "0")


def _bind(source: str, target: str, read_only: bool = True) -> None:
    """Mount a file or folder at `target`, which is created if need be."""
    if not os.path.exists(target):
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
        if not os.path.isdir(source):
            write_file(target, "")
    mount(source, target, flags=_BIND | _REC)
    if read_only:
        # A user namespace may not clear a flag that the host set; the kernel keeps the atime ones itself.
        noexec = os.statvfs(target).f_flag & _NOEXEC
        mount("", target, flags=_REMOUNT | _BIND | _RDONLY | _NOSUID | _NODEV | noexec)


def _pivot(new_root: str, put_old: str) -> None:
    """Make `new_root` the root, and move the old root to `put_old`."""
    number = _SYS_PIVOT_ROOT[os.uname().machine]
    _check(_libc.syscall(number, new_root.encode(), put_old.encode()), "change the root")


def _unshare(user: int, is_root: bool) -> None:
    """Enter new namespaces, in which the id `user` exists."""
    if not is_root:
        uid, gid = os.geteuid(), os.getegid()
        _check(_libc.unshare(NAMESPACES), "create a user namespace")
        write_file("/proc/self/setgroups", "deny")
        write_file("/proc/self/uid_map", f"{user} {uid} 1")
        write_file("/proc/self/gid_map", f"{user} {gid} 1")
        return
    # The host's root could write kernel settings even without capabilities, so the command must be another
    # user. Only a process that stays outside may map more than one.
    reader, writer = os.pipe()
    inside = os.getpid()
    if (outside := os.fork()) == 0:
        os.close(writer)
        if os.read(reader, 1):
            _map_all_ids(inside)
        os._exit(0)
    _check(_libc.unshare(NAMESPACES), "create a user namespace")
    os.write(writer, b".")
    os.waitpid(outside, 0)


def _map_all_ids(pid: int) -> None:
    """Map each user and group id that this process knows to itself in the user namespace of `pid`."""
    for name in ("uid_map", "gid_map"):
        with open(f"/proc/self/{name}") as file:
            ranges = [line.split() for line in file]
        write_file(f"/proc/{pid}/{name}", "".join(f"{first} {first} {size}\n" for first, _, size in ranges))


def _build_root(request: SupervisorRequest) -> None:
    """Build the sandbox's read-only root from the request's mounts, enter it, and detach the host's."""
    mount("", "/", flags=_REC | _PRIVATE)
    # Pivot twice, so that the staging folder hides nothing that is still to be mounted.
    _mount_tmpfs("/tmp", "mode=755")
    os.mkdir("/tmp" + _OLD_ROOT)
    _pivot("/tmp", "/tmp" + _OLD_ROOT)
    os.chdir("/")
    _mount_tmpfs(_NEW_ROOT, "mode=755")
    for path, megabytes in request["scratch"].items():
        if lower := request.get("layers", {}).get(path):
            # Both layers stay in the staging root, out of reach. The host's path may not be fit for a mount option.
            _bind(_OLD_ROOT + lower, f"/lower{path}")
            mount_overlay(_NEW_ROOT + path, f"/lower{path}", f"/upper{path}", megabytes, request["user"])
        else:
            mount_scratch(_NEW_ROOT + path, megabytes, request["user"])
    for path, source in request["read_only"].items():
        _bind(_OLD_ROOT + source, _NEW_ROOT + path)
    for path in request["hidden"]:
        if os.path.isdir(_NEW_ROOT + path):
            _mount_tmpfs(_NEW_ROOT + path, "mode=755", _RDONLY)
    for name, device in _DEVICES.items():
        _bind(f"{_OLD_ROOT}/dev/{device}", f"{_NEW_ROOT}/dev/{name}", read_only=False)
    os.mkdir(f"{_NEW_ROOT}/dev/pts")
    mount("devpts", f"{_NEW_ROOT}/dev/pts", "devpts", _NOSUID | _NOEXEC, "newinstance,ptmxmode=0666,max=64")
    for path, target in request["links"].items():
        os.symlink(target, _NEW_ROOT + path)
    for path, text in request["texts"].items():
        os.makedirs(os.path.dirname(_NEW_ROOT + path), exist_ok=True)
        write_file(_NEW_ROOT + path, text)
    os.mkdir(f"{_NEW_ROOT}/proc")
    mount_proc(_NEW_ROOT, may_nest=request.get("parent", False))
    os.chdir(_NEW_ROOT)
    _pivot(".", ".")
    _check(_libc.umount2(b".", _DETACH), "detach the host's root")
    os.chdir("/")
    mount("", "/", flags=_REMOUNT | _BIND | _RDONLY | _NOSUID | _NODEV)


def enable_loopback() -> None:
    """Bring up the network namespace's loopback interface."""
    descriptor = _libc.socket(2, 2, 0)  # AF_INET, SOCK_DGRAM
    fcntl.ioctl(descriptor, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
    os.close(descriptor)


def drop_privileges(user: int, is_root: bool) -> None:
    """Give up every capability for good. If we are the host's root, also become `user`."""
    _libc.syscall(_SYS_KEYCTL[os.uname().machine], 1, None)  # Leave the login session's keyring.
    for capability in range(64):
        _libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0)
    if is_root:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
    _check(_libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)), "drop capabilities")
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges")
    _libc.prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)  # SIGKILL


def main() -> None:
    """Read a request from standard input, build its sandbox, and supervise it there as process 1."""
    package = sys.modules["flywheel_sandbox"] = type(sys)("flywheel_sandbox")
    package.__path__ = [os.path.dirname(__file__)]
    request: SupervisorRequest = json.loads(sys.stdin.buffer.readline())
    name = "session" if request.get("session") else "supervisor"
    supervisor = getattr(__import__(f"flywheel_sandbox.{name}"), name)
    is_root = os.geteuid() == 0
    os.umask(0o022)
    _unshare(request["user"], is_root)
    if pid := os.fork():  # The child is process 1 of the new namespace.
        os.waitpid(pid, 0)
        os._exit(0)
    _libc.sethostname(b"sandbox", 7)
    enable_loopback()
    _build_root(request)
    drop_privileges(request["user"], is_root)
    supervisor.supervise(request, sys.stdin.buffer)
    os._exit(0)


if __name__ == "__main__":
    main()
