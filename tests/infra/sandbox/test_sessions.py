"""The contract that every back end's sessions meet."""

import signal
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import staged_folder
from swe_flywheel.infra.sandbox.protocol import SYMLINK, Command, File, Limits
from swe_flywheel.infra.sandbox.session import Session, SessionLost
from tests.processes import running, wait_until

LIMITS = Limits(cpu_seconds=20, wall_seconds=1, memory_mb=200, processes=24, disk_mb=32, output_mb=1)
FILES = {"/work/kept": File(b"kept\n"), "/work/old/file": File(b"old\n"), "/work/.git/HEAD": File(b"")}
ODD_MAPPING = """
import mmap
with open("/tmp/a\\rb", "w+b") as file:
    file.truncate(1)
    kept = mmap.mmap(file.fileno(), 1), mmap.mmap(-1, 4096), mmap.mmap(-1, 4096)
"""
MAPPED_EDIT = 'import mmap; f = open("same", "r+b"); m = mmap.mmap(f.fileno(), 0); m[:4] = m[:4].upper()'
IN_MEMORY_FILES = 'import os, time; [os.write(os.memfd_create(""), bytes(10 << 20)) for _ in range(30)]; time.sleep(60)'


@pytest.fixture
def open_session(sandbox):
    def open_session(shell="bash", limits=LIMITS):
        variables = {"PYTHON": sandbox.python}
        return sessions.enter_context(closing(Session(sandbox, Command([shell], limits, FILES, variables))))

    with ExitStack() as sessions:
        yield open_session


@pytest.fixture
def session(open_session):
    return open_session()


def run(session, command, seconds=30):
    return session.run(command.encode(), seconds)


def output_of(session, command):
    result = run(session, command)
    assert (result.status, result.exceeded, result.cleanup) == (0, None, None), result
    return result.output.decode()


def start_a_job(session):
    output_of(session, "cd /tmp; plain=1; export SHARED=2; greet() { echo hello; }; sleep 600 & job=$!")


def assert_nothing_was_lost(session):
    state = 'kill -0 $job && echo $PWD $plain $(sh -c "echo \\$SHARED") $(greet)'
    assert output_of(session, state) == "/tmp 1 2 hello\n"


def test_the_shell_keeps_its_state_and_its_jobs(session):
    start_a_job(session)
    assert run(session, "alias twice='echo 2'; (exit 7)").status == 7
    assert output_of(session, "echo $?; twice; jobs -p | wc -l") == "7\n2\n1\n"
    assert_nothing_was_lost(session)
    assert run(session, "kill -INT %1; wait $job").status == 128 + signal.SIGINT


def test_a_command_is_only_text_and_has_no_input(session):
    assert output_of(session, "cat; cat <<'E'\n$HOME 'a\" \\ !! %s\nE") == "$HOME 'a\" \\ !! %s\n"
    assert session.run(b"printf caf\xe9 >&2 # " + b"x" * 300_000, 30).output == b"caf\xe9"
    assert output_of(session, "") == "" and len(output_of(session, "seq 100000")) == 64 << 10


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("exit 3", 3),
        ("set -e; false; echo unreached", 1),
        ("exec sh -c 'exit 4'", 4),
        ("kill -9 $$", -9),
        ("if then 'unclosed", 2),
        ("exec >/dev/null 2>&1 8>&- 9>&- </dev/zero", 0),
        ("trap - EXIT USR1; rm /flywheel/*; kill -9 1", 0),
        ("rm /tmp/.command /flywheel/state; mkdir /tmp/.command; chmod 500 /tmp /flywheel", 0),
        ("prlimit --pid 1 --nofile=0:0", 1),
        (f"$PYTHON -c '{ODD_MAPPING}'", 0),
    ],
)
def test_a_command_that_ends_or_upsets_the_shell_costs_only_itself(session, command, status):
    start_a_job(session)
    result = run(session, command)
    assert (result.status, result.exceeded) == (status, None) and b"unreached" not in result.output
    assert_nothing_was_lost(session)


@pytest.mark.parametrize(
    "endless",
    [
        "sleep 600",
        "while :; do :; done",
        "f() { sleep 600; }; f",
        "trap '' USR1; while :; do sleep 1; done",
        "setsid sleep 600 & sleep 600 | (cat; cat)",
        "kill -STOP $$; sleep 600",
        "wait",
    ],
)
def test_a_timeout_ends_all_that_the_command_started_and_nothing_else(session, endless):
    start_a_job(session)
    result = run(session, f"echo begun; {endless}; echo unreached", 0.5)
    assert (result.status, result.exceeded, result.cleanup) == (-9, "wall", None)
    assert result.output.startswith(b"begun\n") and b"unreached\n" not in result.output
    assert_nothing_was_lost(session)
    assert output_of(session, "grep -lx sleep /proc/[0-9]*/comm | wc -l") == "1\n"


def test_jobs_can_be_named_after_a_timeout(session):
    start_a_job(session)
    assert run(session, "sleep 600", 0.2).exceeded == "wall"
    assert "Running" in output_of(session, "jobs %1")


def test_a_shell_that_is_not_bash_serves_too(open_session):
    session = open_session("sh")
    output_of(session, "cd /tmp; export SHARED=2")
    assert run(session, "exit 3").status == 3 and run(session, "sleep 600", 0.2).exceeded == "wall"
    assert output_of(session, "echo $PWD $SHARED") == "/tmp 2\n"


def test_a_job_runs_between_commands_and_its_output_comes_with_the_next(session):
    output_of(session, "(until [ -e go ]; do sleep 0.05; done; seq 30000; echo done > done) &")
    session.write("go", b"")
    wait_until(lambda: session.collect(["done"], 100))
    assert output_of(session, "echo next").endswith("30000\nnext\n")


@pytest.mark.parametrize(
    ("cap", "command"),
    [
        ("output", "yes"),
        ("memory", "$PYTHON -c 'import time; data = b\"x\" * (300 << 20); time.sleep(60)'"),
        ("memory", f"$PYTHON -c '{IN_MEMORY_FILES}'"),
        ("processes", "$PYTHON -c 'import os, time; [os.fork() or time.sleep(60) for _ in range(25)]; time.sleep(60)'"),
    ],
)
def test_a_command_that_passes_a_cap_costs_only_itself(session, cap, command):
    start_a_job(session)
    result = run(session, command)
    assert (result.exceeded, result.cleanup) == (cap, None)
    assert_nothing_was_lost(session)


@pytest.mark.parametrize(
    "filler",
    ["head -c 2M /dev/zero > /tmp/log", "mkdir d; head -c 9M /dev/zero > d/f; chmod 500 d", "mkdir /tmp/{1..8200}"],
)
def test_a_full_disk_costs_no_edit(session, filler):
    session.mark()
    output_of(session, "echo new > new; head -c 31M /dev/zero > /tmp/older; sleep 0.1")
    assert run(session, f"echo fixed >> kept; {filler}").exceeded == "disk"
    assert output_of(session, "cat kept new") == "kept\nfixed\nnew\n"


def test_a_full_disk_costs_the_commands_largest_files(session):
    start_a_job(session)
    output_of(session, "head -c 20M /dev/zero > /work/earlier; sleep 0.1")
    result = run(session, "echo small > small; head -c 15M /dev/zero > large")
    assert result.exceeded == "disk"
    assert result.cleanup == {"cap": "disk", "removed": ["/tmp/large"], "ended_jobs": False}
    assert output_of(session, "cat small; ls /work") == "small\nearlier\nkept\nold\n"
    assert_nothing_was_lost(session)


@pytest.mark.parametrize(
    ("cap", "hog"),
    [
        ("cpu", "sh -c 'while :; do :; done'"),
        ("output", "yes"),
        ("disk", "sh -c 'yes; sleep 600' > log"),
        ("memory", "$PYTHON -c 'import time; data = b\"x\" * (300 << 20); time.sleep(600)'"),
    ],
)
def test_a_job_that_passes_a_cap_between_commands_ends_the_jobs_but_no_service(open_session, cap, hog):
    session, marker = open_session(limits=replace(LIMITS, cpu_seconds=1 if cap == "cpu" else 20)), uuid.uuid4().hex
    output_of(session, "cd /tmp; sleep 600 & service=$!")
    session.mark()
    jobs = f"(exec -a {marker} sleep 600) & (until [ -e go ]; do sleep 0.05; done; {hog}) &"
    assert run(session, jobs, 1).status == 0
    wait_until(lambda: running(marker))
    session.write("/tmp/go", b"")
    wait_until(lambda: not running(marker))
    result = run(session, "kill -0 $service && pwd")
    assert result.output.endswith(b"/tmp\n") and (result.cleanup["cap"], result.cleanup["ended_jobs"]) == (cap, True)


def test_memory_that_no_process_holds_ends_the_commands_but_keeps_the_files(session):
    output_of(session, "echo edited > kept")
    for number in range(10):
        run(session, f"head -c 30M /dev/zero > /dev/memory/{number}")
    assert run(session, "echo more > kept").exceeded == "memory"
    assert session.read("kept", 100) == b"edited\n"


def test_files_are_read_and_written(session):
    session.write("new/inner/caf\udce9", b"long and \0 binary")
    session.write("/work/new/inner/caf\udce9", b"\xff")
    output_of(session, "ln -s new/inner/* link; mkfifo pipe; ln -s /proc/1/fd/1 reply; ln -s /proc/1/environ own")
    assert session.read("link", 1) == b"\xff"
    for path in ("missing", "new", "pipe", "reply", "own", "/dev/zero", "/proc/self/mem", "kept"):
        with pytest.raises(InputError, match=f"cannot read {path}: "):
            session.read(path, 4)
    for path in ("new", "pipe", "reply", "/proc/self/mem", "/proc/self/fd/2", "/usr/new", "kept/below"):
        with pytest.raises(InputError, match=f"cannot write {path}: "):
            session.write(path, b"{}\n")
    assert output_of(session, "cat kept") == "kept\n"


def test_every_change_since_the_mark_is_found(session):
    output_of(session, "echo set-up > made; echo aaaa > same")
    session.mark()
    output_of(session, f"$PYTHON -c '{MAPPED_EDIT}'; touch made; mv old moved; chmod 0 moved")
    output_of(session, f"mkdir -p {'a/' * 40}; touch {'a/' * 40}deep")
    output_of(session, "echo > .git/HEAD; ln -s /etc link; chmod +x kept")
    assert session.changes() == {"same": 5, "old/file": None, "moved/file": 4, "link": 4, "kept": 5}
    assert session.collect(["link", "kept", "same", "missing", "moved/file"], 9) == {
        "link": File(b"/etc", SYMLINK),
        "kept": File(b"kept\n", 0o100755),
        "moved/file": File(b"old\n"),
    }


def test_sessions_share_nothing_with_each_other_or_the_host(open_session, tmp_path):
    first, second = open_session(), open_session()
    output_of(first, "touch /tmp/mine mine")
    (tmp_path / "private").write_text("")
    assert output_of(second, f"ls /tmp/mine mine {tmp_path}/private 2>/dev/null; ls /proc/1/fd 2>/dev/null; :") == ""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert b"refused" in run(second, f": </dev/tcp/127.0.0.1/{listener.getsockname()[1]}").output


def test_an_interrupted_call_does_not_mix_up_the_replies(session, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(session._connection, "receive", interrupt)
        run(session, "echo first")
    assert output_of(session, "echo second") == "second\n"


def test_no_process_outlives_a_session(session):
    marker = uuid.uuid4().hex
    output_of(session, f"(trap '' HUP TERM; exec setsid sh -c 'sleep 600; : {marker}') &")
    wait_until(lambda: running(marker))
    session.close()
    assert not running(marker)
    with pytest.raises(SessionLost):
        run(session, "true")


HOST = """
import sys
from pathlib import Path
from swe_flywheel.infra.sandbox.protocol import TRIAL_LIMITS, Command
from swe_flywheel.infra.sandbox.selection import open_backend
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.infra.sandbox.session import Session
sandbox = open_backend(sys.argv[1], Path(sys.argv[2]), load_settings().sandbox)
session = Session(sandbox, Command(["bash"], TRIAL_LIMITS))
session.run(input().encode(), 600)
input()
"""


@pytest.mark.parametrize("ending", ["&", ""])
def test_no_process_outlives_a_killed_host(sandbox, tmp_path, ending):
    marker = uuid.uuid4().hex
    with subprocess.Popen([sys.executable, "-c", HOST, sandbox.name, tmp_path], stdin=subprocess.PIPE) as host:
        host.stdin.write(f"(exec -a {marker} sleep 600) {ending}\n".encode())
        host.stdin.flush()
        wait_until(lambda: running(marker))
        host.kill()
    wait_until(lambda: not running(marker))


def test_sessions_of_one_kind_share_nothing_and_see_a_mount_that_was_replaced(sandbox, tmp_path):
    for text in ("old", "new"):
        with staged_folder(tmp_path / "build") as folder:
            (folder / "version").write_text(text)
        for _ in range(3):  # Docker starts the later ones ahead.
            with closing(Session(sandbox, Command(["sh"], LIMITS, read_only={"/env": tmp_path / "build"}))) as session:
                assert output_of(session, "ls /work; cat /env/version; touch /work/left") == text
