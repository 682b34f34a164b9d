"""The contract that every sandbox meets. A new back end adds a fixture parameter, not a suite."""

import http.server
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from swe_flywheel.infra.sandbox.native import NativeSandbox
from swe_flywheel.infra.sandbox.protocol import SYMLINK, Command, File, Limits

LIMITS = Limits(cpu_seconds=20, wall_seconds=60, memory_mb=200, processes=24, disk_mb=32, output_mb=1)


@pytest.fixture(params=["native", pytest.param("docker", marks=pytest.mark.docker)])
def sandbox(request, tmp_path):
    return NativeSandbox(tmp_path) if request.param == "native" else request.getfixturevalue("docker_sandbox")


def run(sandbox, code, limits=LIMITS, **options):
    return sandbox.run(Command([sandbox.python, "-c", textwrap.dedent(code)], limits, **options))


def running(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in " ".join(p.info["cmdline"] or [])]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def listener():
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello from " + self.path.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_reports_status_and_both_streams(sandbox):
    result = run(sandbox, "import os; os.write(1, b'out '); os.write(2, b'\\xff'); os._exit(3)")
    assert (result.status, result.exceeded, result.output) == (3, None, b"out \xff")


def test_reports_a_signal_and_a_missing_program(sandbox):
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


def test_only_regular_files_come_back(sandbox):
    code = """
        import os
        os.symlink("/etc/passwd", "/out/link"); os.mkfifo("/out/pipe"); os.mkdir("/out/folder")
        open("/out/plain", "w").write("x")
    """
    assert run(sandbox, code).files == {"plain": b"x"}


def test_no_host_variables(sandbox, monkeypatch):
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


def test_no_host_files(sandbox, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    paths = [str(tmp_path / "secret"), f"/proc/1/root{tmp_path}/secret", __file__, pytest.__file__]
    assert run(sandbox, f"import os; print(list(filter(os.path.exists, {paths})))").output == b"[]\n"


def test_the_hosts_python_packages_are_hidden(tmp_path):
    code = "import glob, sys; print(glob.glob(sys.base_prefix + '/lib/python3*/*-packages/*'))"
    assert run(NativeSandbox(tmp_path), code).output == b"[]\n"


def test_mounts_and_the_root_are_read_only(sandbox, tmp_path):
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


def test_no_privileges(sandbox):
    code = """
        import ctypes, os
        status = dict(line.split(":") for line in open("/proc/self/status"))
        print(os.getuid(), int(status["CapEff"], 16), int(status["CapBnd"], 16), int(status["NoNewPrivs"]))
        print(ctypes.CDLL(None).unshare(0x10000000))
    """
    assert run(sandbox, code).output.split() == [b"65534", b"0", b"0", b"1", b"-1"]


def test_the_supervisor_is_out_of_reach(sandbox):
    code = """
        import os, signal
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL):
            os.kill(1, number)
        print(os.access("/proc/1/fd/1", os.W_OK), os.access("/proc/1/mem", os.R_OK))
    """
    result = run(sandbox, code)
    assert (result.status, result.output) == (0, b"False False\n")


def test_no_network_but_its_own_loopback(sandbox, listener):
    code = f"""
        import socket
        print(socket.socket().connect_ex(("127.0.0.1", {listener})) != 0)
        print(len(open("/proc/net/route").readlines()[1:]))
        own = socket.create_server(("127.0.0.1", 0))
        print(socket.socket().connect_ex(own.getsockname()))
    """
    assert run(sandbox, code).output.split() == [b"True", b"0", b"0"]


def test_a_build_reaches_the_listed_hosts_alone(sandbox, listener):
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


@pytest.mark.parametrize("cap", HOGS)
def test_each_cap_ends_the_run_and_is_named(sandbox, cap):
    tighter = {"cpu": {"cpu_seconds": 0.5}, "wall": {"wall_seconds": 1}}.get(cap, {})
    result = run(sandbox, HOGS[cap], replace(LIMITS, **tighter))
    assert result.exceeded == cap and len(result.output) <= 64 << 10


def test_cpu_time_counts_children_and_not_waiting(sandbox):
    limits = replace(LIMITS, cpu_seconds=1)
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SPIN!r}])"
    assert run(sandbox, child, limits).exceeded == "cpu"
    assert run(sandbox, "import time; time.sleep(1.5)", limits).exceeded is None


def test_nothing_written_is_seen_by_the_next_run(sandbox):
    folders = Command([], LIMITS).scratch
    assert run(sandbox, f"for folder in {folders}: open(folder + '/left', 'w')").status == 0
    assert run(sandbox, f"import os; print([f for f in {folders} if os.path.exists(f + '/left')])").output == b"[]\n"


def test_no_process_mount_or_container_outlives_the_run(sandbox):
    marker, mounts = uuid.uuid4().hex, Path("/proc/self/mounts").read_text()
    code = f"""
        import os, time  # {marker}
        if os.fork() == 0:
            os.setsid()
            os.fork() or time.sleep(600)
    """
    assert run(sandbox, code).status == 0
    assert not running(marker)
    wait_until(lambda: Path("/proc/self/mounts").read_text() == mounts)
    if sandbox.name == "docker":
        import docker

        labels = [f"{name}={value}" for name, value in sandbox._labels.items()]
        assert docker.from_env().containers.list(all=True, filters={"label": labels}) == []


def test_killing_the_host_process_ends_the_sandbox(sandbox, tmp_path):
    marker = uuid.uuid4().hex
    script = tmp_path / "host.py"
    script.write_text(
        textwrap.dedent(f"""
        from pathlib import Path
        from swe_flywheel.infra.sandbox.protocol import Command, Limits
        from swe_flywheel.infra.sandbox.selection import open_backend
        from swe_flywheel.infra.settings import load_settings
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
