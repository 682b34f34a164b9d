"""The contract that every sandbox meets. A new back end adds a fixture parameter, not a suite."""

import http.server
import os
import platform
import socket
import subprocess
import sys
import textwrap
import threading
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from swe_flywheel.environments.builds.guest_code import sandbox_code
from swe_flywheel.infra.sandbox.inside.seccomp import REFUSED
from swe_flywheel.infra.sandbox.native.sandbox import NativeSandbox
from swe_flywheel.infra.sandbox.protocol import SYMLINK, Command, File, Limits, WarmParent
from swe_flywheel.infra.sandbox.workers import close_workers
from tests.processes import running, wait_until

LIMITS = Limits(cpu_seconds=20, wall_seconds=60, memory_mb=200, processes=24, disk_mb=32, output_mb=1)


PARENT = """
import os, sys
from flywheel_sandbox.forkserver import connect
connect()()
exec(open("/flywheel/code.py").read())
"""


@pytest.fixture(params=["cold", "warm"])
def run(request):
    """A copy of a warm parent must be as good a sandbox as a new one."""

    def run(sandbox, code, limits=LIMITS, **options):
        command = Command([sandbox.python, "-c", textwrap.dedent(code)], limits, **options)
        if request.param == "cold" or command.hosts:
            return sandbox.run(command)
        result = sandbox.run(warmed(command))
        assert result.warm
        return result

    return run


def warmed(command, program=PARENT):
    files = {"/flywheel/parent.py": File(program.encode()), **sandbox_code()}
    parent = WarmParent([command.argv[0], "/flywheel/parent.py"], files, program)
    command_files = {"/flywheel/code.py": File(command.argv[2].encode()), "/work/.keep": File(b"")}
    return replace(command, parent=parent, files={**command_files, **command.files})


@pytest.fixture
def listener():
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello from " + self.path.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_reports_status_and_both_streams(run, sandbox):
    result = run(sandbox, "import os; os.write(1, b'out '); os.write(2, b'\\xff'); os._exit(3)")
    assert (result.status, result.exceeded, result.output) == (3, None, b"out \xff")


def test_reports_a_signal_and_a_missing_program(run, sandbox):
    assert run(sandbox, "import os; os.kill(os.getpid(), 11)").status == -11
    missing = sandbox.run(Command(["no-such-program"], LIMITS))
    assert missing.status == 127 and b"no-such-program" in missing.output


def test_files_cross_byte_for_byte(sandbox):
    data = bytes(range(256)) * 4096
    files = {
        "/work/café/a b.bin": File(data),
        "/work/link": File("café/a b.bin".encode(), SYMLINK),
        "/work/run.sh": File(b"#!/bin/sh\ncat link > /out/copy\n", 0o100755),
    }
    assert sandbox.run(Command(["./run.sh"], LIMITS, files)).files == {"copy": data}


def test_only_regular_files_come_back(run, sandbox):
    code = """
        import os
        os.symlink("/etc/passwd", "/out/link"); os.mkfifo("/out/pipe"); os.mkdir("/out/folder")
        open("/out/plain", "w").write("x")
    """
    assert run(sandbox, code).files == {"plain": b"x"}


def test_no_host_variables(run, sandbox, monkeypatch):
    monkeypatch.setenv("FLYWHEEL_TEST_SECRET", "hunter2")
    code = """
        import glob, os
        print(dict(os.environ))
        for path in glob.glob("/proc/*/environ"):
            if os.access(path, os.R_OK):
                print(open(path, "rb").read())
    """
    result = run(sandbox, code, variables={"GIVEN": "yes"})
    assert result.status == 0 and b"'GIVEN': 'yes'" in result.output and b"hunter2" not in result.output


def test_no_host_files(run, sandbox, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    paths = [str(tmp_path / "secret"), f"/proc/1/root{tmp_path}/secret", __file__, pytest.__file__]
    assert run(sandbox, f"import os; print(list(filter(os.path.exists, {paths})))").output == b"[]\n"


def test_the_hosts_python_packages_are_hidden(run, tmp_path):
    code = "import glob, sys; print(glob.glob(sys.base_prefix + '/lib/python3*/*-packages/*'))"
    assert run(NativeSandbox(tmp_path), code).output == b"[]\n"


def test_mounts_and_the_root_are_read_only(run, sandbox, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "file").write_text("given")
    shared.chmod(0o777)
    (shared / "file").chmod(0o666)
    code = """
        import os
        print(open("/env/file").read())
        for path in ("/env/file", "/env/new", "/new", "/etc/new"):
            try:
                open(path, "w")
            except OSError:
                print("refused")
    """
    assert run(sandbox, code, read_only={"/env": shared}).output.split() == [b"given"] + [b"refused"] * 4
    assert os.listdir(shared) == ["file"] and (shared / "file").read_text() == "given"


def test_no_privileges(run, sandbox):
    code = """
        import ctypes, os
        status = dict(line.split(":") for line in open("/proc/self/status"))
        print(os.getuid(), int(status["CapEff"], 16), int(status["CapBnd"], 16), int(status["NoNewPrivs"]))
        print(ctypes.CDLL(None).unshare(0x10000000))
    """
    assert run(sandbox, code).output.split() == [b"65534", b"0", b"0", b"1", b"-1"]


def test_the_supervisor_is_out_of_reach(run, sandbox):
    code = """
        import os, signal
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):
            os.kill(1, number)
        print(os.access("/proc/1/fd/1", os.W_OK), os.access("/proc/1/mem", os.R_OK))
    """
    result = run(sandbox, code)
    assert (result.status, result.output) == (0, b"False False\n")


def test_no_network_but_its_own_loopback(run, sandbox, listener):
    code = f"""
        import socket
        print(socket.socket().connect_ex(("127.0.0.1", {listener})) != 0)
        print(len(open("/proc/net/route").readlines()[1:]))
        own = socket.create_server(("127.0.0.1", 0))
        print(socket.socket().connect_ex(own.getsockname()))
    """
    assert run(sandbox, code).output.split() == [b"True", b"0", b"0"]


def test_a_build_reaches_the_listed_hosts_alone(run, sandbox, listener):
    with socket.create_server(("127.0.0.1", 0)) as other:
        code = f"""
            import http.client, urllib.error, urllib.request
            print(urllib.request.urlopen("http://127.0.0.1:{listener}/index").read().decode())
            tunnel = http.client.HTTPConnection("127.0.0.1", 3128)
            tunnel.set_tunnel("127.0.0.1", {listener})
            tunnel.request("GET", "/tunnel")
            print(tunnel.getresponse().read().decode())
            try:
                urllib.request.urlopen("http://127.0.0.1:{other.getsockname()[1]}/", timeout=5)
            except urllib.error.HTTPError as error:
                print(error.code)
        """
        result = run(sandbox, code, hosts=frozenset({f"127.0.0.1:{listener}"}))
    assert result.output == b"hello from /index\nhello from /tunnel\n403\n"


SPIN = "while True: pass"
HOGS = {
    "cpu": SPIN,
    "wall": "import time; time.sleep(600)",
    "memory": "import time; held = b'x' * (300 << 20); time.sleep(600)",
    "processes": """
        import os, time
        for _ in range(100):
            try:
                if os.fork() == 0:
                    break
            except OSError:
                break
        time.sleep(600)
    """,
    "disk": """
        for folder in ("/work", "/tmp", "/dev/shm"):
            open(folder + "/big", "wb").write(bytes(12 << 20))
    """,
    "output": "while True: print('x' * 1000)",
}


@pytest.mark.slow
@pytest.mark.parametrize("cap", HOGS)
def test_each_cap_ends_the_run_and_is_named(run, sandbox, cap):
    tighter = {"cpu": {"cpu_seconds": 0.5}, "wall": {"wall_seconds": 1}}.get(cap, {})
    result = run(sandbox, HOGS[cap], replace(LIMITS, **tighter))
    assert result.exceeded == cap and len(result.output) <= 64 << 10


@pytest.mark.slow
def test_cpu_time_counts_children_and_not_waiting(run, sandbox):
    limits = replace(LIMITS, cpu_seconds=1)
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SPIN!r}])"
    assert run(sandbox, child, limits).exceeded == "cpu"
    assert run(sandbox, "import time; time.sleep(1.5)", limits).exceeded is None


@pytest.mark.slow
def test_cpu_time_counts_children_that_nobody_waits_for(run, sandbox):
    code = """
        import os, signal, time
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(8):
            reader, writer = os.pipe()
            if os.fork() == 0:
                while time.process_time() < 0.3:
                    pass
                os._exit(0)
            os.close(writer)
            os.read(reader, 1)
    """
    assert run(sandbox, code, replace(LIMITS, cpu_seconds=0.6)).exceeded == "cpu"


# Each takes 4 MB more. All but the last hold it where no process's resident size shows it.
UNMAPPED = {
    "memfd": "os.write(os.memfd_create('m'), CHUNK)",
    "memfd in flight": """
        os.write(file := os.memfd_create("m"), CHUNK)
        socket.send_fds(pair[0], [b"."], [file])
        os.close(file)
    """,
    "system v segment": """
        address = libc.shmat(libc.shmget(0, len(CHUNK), 0o600), None, 0)
        ctypes.memset(address, 1, len(CHUNK))
        libc.shmdt(ctypes.c_void_p(address))
    """,
    "system v queue": """
        for queue in [libc.msgget(0, 0o600) for _ in range(512)]:
            libc.msgsnd(queue, CHUNK, 8192, 0)
    """,
    "shared mapping": """
        held.append(mmap.mmap(-1, len(CHUNK)))
        held[-1].write(CHUNK)
        held[-1].madvise(mmap.MADV_DONTNEED)
    """,
    "shared mapping, mostly unmapped": """
        address = libc.mmap(None, len(CHUNK), 3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memset(address, 1, len(CHUNK))
        libc.munmap(ctypes.c_void_p(address + mmap.PAGESIZE), len(CHUNK) - mmap.PAGESIZE)
    """,
    "shared mapping of a process that hides its maps": """
        libc.prctl(4, 0, 0, 0, 0)
        held.append(mmap.mmap(-1, len(CHUNK)))
        held[-1].write(CHUNK)
        held[-1].madvise(mmap.MADV_DONTNEED)
    """,
    "/dev/shm": "open(f'/dev/shm/{step}', 'wb').write(CHUNK)",
    "pipe": """
        for reader, writer in [os.pipe() for _ in range(512)]:
            os.write(writer, CHUNK[:8192])
            os.close(writer)
    """,
    "unix socket": "fill(socket.socketpair)",
    "tcp socket": "fill(lambda: (socket.create_connection(server.getsockname()), server.accept()[0]))",
    "thread of an ended process": "held.append(CHUNK + b'.')",
}
HOARDER = """
import ctypes, mmap, os, resource, socket, threading, time
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
libc, CHUNK, held = ctypes.CDLL(None), b"x" * (4 << 20), []
libc.shmat.restype = libc.mmap.restype = ctypes.c_void_p
pair, server = socket.socketpair(), socket.create_server(("127.0.0.1", 0))
def fill(connect, sent=0):
    while sent < len(CHUNK):
        held.append(ends := connect())
        ends[0].setblocking(False)
        sent += ends[0].send(CHUNK)
def hoard():
    for step in range({steps}):
        exec({step!r})
    time.sleep({seconds})
    os._exit(0)
threading.Thread(target=hoard).start()
{last}
"""


@pytest.mark.slow
@pytest.mark.parametrize("place", UNMAPPED)
def test_memory_counts_wherever_it_is_held(run, sandbox, place):
    last = "libc.pthread_exit(None)" if place.startswith("thread") else ""
    code = HOARDER.format(steps=20, step=textwrap.dedent(UNMAPPED[place]), seconds=10, last=last)
    result = run(sandbox, code, replace(LIMITS, memory_mb=64, disk_mb=128))
    assert result.exceeded == "memory", result.output


def test_ordinary_use_of_shared_memory_sockets_and_processes_works_and_is_not_overcharged(run, sandbox):
    code = """
        import mmap, multiprocessing, os, socket, subprocess, threading, time
        sparse, pairs = mmap.mmap(-1, 1 << 30), [socket.socketpair() for _ in range(400)]
        file = os.memfd_create("program")
        os.write(file, b"echo ran")
        assert mmap.mmap(file, 4)[:] == b"echo" and not os.get_inheritable(file)
        subprocess.run(["sh", f"/proc/self/fd/{file}"], pass_fds=[file])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(abs, [-1, -2]), len(socket.if_nameindex()) > 0)
        time.sleep(0.2)
    """
    result = run(sandbox, code, replace(LIMITS, memory_mb=160))
    assert (result.exceeded, result.output) == (None, b"ran\n[1, 2] True\n")


def test_shared_mappings_that_were_closed_are_not_charged(run, sandbox):
    code = """
        import mmap, time
        kept = []
        for _ in range(8):
            with mmap.mmap(-1, 16 << 20) as passing:
                passing[:: mmap.PAGESIZE] = b"x" * (len(passing) // mmap.PAGESIZE)
            kept.append(mmap.mmap(-1, 100))
        time.sleep(0.2)
    """
    result = run(sandbox, code, replace(LIMITS, memory_mb=64))
    assert (result.status, result.exceeded) == (0, None)


def test_without_a_cgroup_the_zero_device_is_read_but_not_mapped(run, tmp_path):
    code = "import mmap; zero = open('/dev/zero', 'r+b'); print(zero.read(2), flush=True); mmap.mmap(zero.fileno(), 8)"
    output = run(NativeSandbox(tmp_path), code).output
    assert output.startswith(b"b'\\x00\\x00'") and b"No such device" in output


def test_system_calls_that_docker_refuses_are_refused(run, sandbox):
    # With these arguments each would fail harmlessly, and with another error, if it reached the kernel.
    names = "add_key", "bpf", "io_uring_setup", "kcmp", "keyctl", "mount", "perf_event_open", "request_key", "setns"
    numbers = [REFUSED[name][platform.machine() != "x86_64"] for name in names]
    code = f"""
        import ctypes, errno, socket
        libc = ctypes.CDLL(None, use_errno=True)
        def error(status):
            return errno.errorcode[ctypes.get_errno()] if status < 0 else "allowed"
        print({{error(libc.syscall(*map(ctypes.c_long, (number, -1, 1, 1, 1, 1)))) for number in {numbers}}})
        print(error(libc.personality(0x40000)), error(libc.socket(socket.AF_VSOCK, 99, 0)), error(libc.unshare(0)))
        print(error(libc.syscall(435, 0, 0)))
    """
    assert run(sandbox, code).output == b"{'EPERM'}\nEPERM EPERM EPERM\nENOSYS\n"


def test_a_warm_parent_is_filtered_too(sandbox):
    program = "import ctypes\nrefused = ctypes.CDLL(None).personality(0x40000)" + PARENT
    assert served(sandbox, "print(refused)", program=program).output == b"-1\n"


def test_git_works_in_the_workspace(run, sandbox):
    code = "import os; os.system('git init --quiet 2>/dev/null; git status --short')"
    assert run(sandbox, code, files={"/work/.keep": File(b"")}).output == b"?? .keep\n"


def test_nothing_written_is_seen_by_the_next_run(run, sandbox):
    folders = list(Command([], LIMITS).scratch_mb)
    assert run(sandbox, f"for folder in {folders}: open(folder + '/left', 'w')").status == 0
    assert run(sandbox, f"import os; print([f for f in {folders} if os.path.exists(f + '/left')])").output == b"[]\n"


LARGE_TREE = {f"/work/data/{number}": File(b"%d" % number) for number in range(1000)}


def test_a_run_on_a_shared_tree_finds_only_its_own_files(run, sandbox):
    secret = File(uuid.uuid4().hex.encode())
    gold = {"/work/fix.py": secret, "/work/hidden/deep/test.py": secret, "/work/was_file": secret}
    gold |= {"/work/was_folder/a": secret, "/flywheel/bytecode/fix": secret}
    spoil = "open('data/1', 'w').write('spoilt')"
    assert run(sandbox, spoil, files=LARGE_TREE | gold, may_share_files=True).status == 0
    look = f"""
        import glob, os, shutil, subprocess
        print(sorted(glob.glob("*")), open("data/1").read(), open("fix.py").read(), glob.glob("/flywheel/byte*"))
        os.remove("fix.py"); os.mkdir("hidden"); shutil.rmtree("was_file")
        places = ["/work", "/flywheel", "/tmp", "/lower", "/upper", "/old", "/proc/1/root/tmp", "/proc/1/cwd/lower"]
        wanted = {secret.data[::-1]!r}[::-1]
        print(subprocess.run(["grep", "-rls", wanted, *places], capture_output=True).stdout, os.listdir("hidden"))
    """
    patched = {"/work/fix.py": File(b"own"), "/work/was_file/a": File(b""), "/work/was_folder": File(b"")}
    result = run(sandbox, look, files=LARGE_TREE | patched, may_share_files=True)
    assert result.output == b"['data', 'fix.py', 'was_file', 'was_folder'] 1 own []\nb'' []\n"


def test_a_shared_tree_is_the_commands_own_to_run_and_change_within_the_disk_limit(run, sandbox):
    files = LARGE_TREE | {"/work/run": File(b"#!/bin/sh\ncat link", 0o100755), "/work/link": File(b"data/7", SYMLINK)}
    code = """
        import os
        print({(os.lstat(path).st_uid, oct(os.lstat(path).st_mode)) for path in ("data/1", "data/2")}, flush=True)
        open("data/7", "a").write("!"); os.remove("data/8"); os.system("./run")
        for name in ("data/1", "new", "/tmp/new"):
            open(name, "wb").write(bytes(12 << 20))
    """
    result = run(sandbox, code, files=files, may_share_files=True)
    assert (result.output, result.exceeded) == (b"{(65534, '0o100644')}\n7!", "disk")


def test_no_process_mount_or_container_outlives_the_run(run, sandbox):
    def mounts():
        """Less those of containers, which other tests may be running. Ours are looked for by label."""
        lines = Path("/proc/self/mounts").read_text().splitlines()
        return {line for line in lines if line.split()[2] not in ("overlay", "nsfs")}

    marker, before = uuid.uuid4().hex, mounts()
    code = f"""
        import subprocess
        subprocess.Popen(["sh", "-c", "sleep 600; : {marker}"], start_new_session=True)
    """
    assert run(sandbox, code).status == 0
    assert not running(marker)
    close_workers()
    wait_until(lambda: mounts() <= before)
    if sandbox.name == "docker":
        import docker

        labels = [f"{name}={value}" for name, value in sandbox._labels.items()]
        wait_until(lambda: not docker.from_env().api.containers(all=True, filters={"label": labels}))


@pytest.mark.slow
def test_killing_the_host_process_ends_the_sandbox(sandbox, tmp_path):
    marker = uuid.uuid4().hex
    script = tmp_path / "host.py"
    script.write_text(
        textwrap.dedent(f"""
        from pathlib import Path
        from swe_flywheel.infra.sandbox.protocol import Command, Limits
        from swe_flywheel.infra.sandbox.selection import open_backend
        from swe_flywheel.infra.settings.loading import load_settings
        sandbox = open_backend({sandbox.name!r}, Path({str(tmp_path)!r}), load_settings().sandbox)
        sandbox.run(Command(["sh", "-c", "sleep 600; : {marker}"], Limits(600, 600, 200, 24, 32)))
        """)
    )
    with subprocess.Popen([sys.executable, script]) as host:
        try:
            wait_until(lambda: running(marker))
        finally:
            host.kill()
    wait_until(lambda: not running(marker))


def served(sandbox, code, files=(), program=PARENT):
    return sandbox.run(warmed(Command([sandbox.python, "-c", textwrap.dedent(code)], LIMITS, dict(files)), program))


def test_a_warm_run_finds_nothing_of_an_earlier_one(sandbox):
    secret = uuid.uuid4().hex
    first = {"/work/pkg/answer.py": File(secret.encode()), "/work/same.py": File(b"same"), "/work/x.py": File(b"old")}
    leave = """
        import socket
        sys.left = os.environ["LEFT"] = "1"
        open("same.py", "w").write("spoilt")
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            try:
                os.write(descriptor, b"left")
            except OSError:
                pass
        socket.create_server(("127.0.0.1", 4567))
    """
    holds_a_file = "import tempfile\nheld = tempfile.TemporaryFile()" + PARENT
    assert served(sandbox, leave, first, holds_a_file).status == 0
    look = f"""
        import glob, re
        wanted, found = bytes.fromhex({secret.encode()[::-1].hex()!r}), []
        for line in open("/proc/self/maps").read().splitlines():
            if line.split()[1].startswith("rw"):
                start, end = (int(part, 16) for part in line.split()[0].split("-"))
                with open("/proc/self/mem", "rb") as memory:
                    memory.seek(start)
                    found += [line] * (wanted in memory.read(end - start)[::-1])
        files = sorted(path for top in ("/work", "/tmp", "/out") for path in glob.glob(top + "/**/*", recursive=True))
        held.seek(0)
        texts = open("same.py").read(), open("x.py").read()
        print(found, files, *texts, hasattr(sys, "left"), held.read(), os.getenv("LEFT"))
    """
    second = served(sandbox, look, {"/work/same.py": File(b"same"), "/work/x.py": File(b"new")}, holds_a_file)
    assert second.warm and second.output == b"[] ['/work/same.py', '/work/x.py'] same new False b'' None\n"


@pytest.mark.parametrize(
    "unfit",
    [
        "import missing_module",
        "import mmap; shared = mmap.mmap(-1, 8)",
        "import threading, time; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()",
    ],
)
def test_a_parent_that_cannot_be_copied_gives_way_to_a_cold_start(sandbox, unfit):
    result = served(sandbox, "print('ran')", program=unfit + PARENT)
    assert (result.warm, result.output) == (False, b"ran\n")


def test_a_parent_that_is_killed_is_replaced(tmp_path):
    sandbox, earlier = NativeSandbox(tmp_path), set(psutil.Process().children(recursive=True))
    assert served(sandbox, "pass").warm
    started = set(psutil.Process().children(recursive=True)) - earlier
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(started, timeout=5)
    results = [served(sandbox, "print('ran')") for _ in range(2)]
    assert [(result.warm, result.output) for result in results] == [(False, b"ran\n"), (True, b"ran\n")]
    close_workers()
