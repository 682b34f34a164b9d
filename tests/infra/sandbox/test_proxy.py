import socket

from swe_flywheel.infra.sandbox.proxy import GUEST_SOCKET, proxy_to


def test_through_the_hosts_own_proxy_only_the_first_request_goes_on(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as upstream, proxy_to(frozenset({"index.invalid:80"})) as mounts:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{upstream.getsockname()[1]}")
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(mounts[GUEST_SOCKET]))
            client.sendall(
                b"GET http://index.invalid/ HTTP/1.1\r\nHost: x\r\n\r\nGET http://other.invalid/ HTTP/1.1\r\n\r\n"
            )
            with upstream.accept()[0] as forwarded:
                forwarded.sendall(b"answer")
                forwarded.shutdown(socket.SHUT_WR)
                received = forwarded.makefile("rb").read()
            assert client.recv(99) == b"answer"
    assert received == b"GET http://index.invalid/ HTTP/1.1\r\nHost: index.invalid\r\nConnection: close\r\n\r\n"
