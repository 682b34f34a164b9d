"""A commit with one test that goes through a socket, and one that does not."""

import pytest

from swe_flywheel.environments.observing.scripts import original_of
from tests.helpers import mine_into
from tests.repositories import commit, text
from tests.verifiers.bench import Bench

pytestmark = pytest.mark.slow

WIRE = """
    def frame(word):
        return word.encode()
"""
OLD_TESTS = """
    import socket

    from wire import frame


    def test_is_bytes():
        assert isinstance(frame("a"), bytes)
"""
NEW_TESTS = """

def test_alone():
    assert frame("hello") == b"5:hello"


def test_over_a_socket():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.sendall(frame("greetings"))
        with server.accept()[0] as peer:
            assert peer.recv(99) == b"9:greetings"
"""


def test_a_test_that_connects_is_sealed_as_written_but_its_variants_are_not(tmp_path, new_built_home):
    commit(tmp_path, "Begin", {"wire.py": WIRE, "test_wire.py": OLD_TESTS})
    fixed = text(WIRE).replace("word.encode()", 'f"{len(word)}:{word}".encode()')
    commit(tmp_path, "Put the length first", {"wire.py": fixed, "test_wire.py": text(OLD_TESTS) + NEW_TESTS})
    home = new_built_home(audit={"inputs": 60, "near_misses": 1})
    mine_into(home, tmp_path, kinds=["commit"])
    bench = Bench(home, "commit", "frame")
    bench.harden()
    scripts = [check.call for check in bench.case.sealed_checks(home) if check.reports]
    alone, connecting = (
        [script for script in scripts if original_of(script).endswith(name)] for name in ("alone", "socket")
    )
    assert any("'hello'" not in script for script in alone)
    assert connecting and all("frame('greetings')" in script and "recv(99)" in script for script in connecting)
