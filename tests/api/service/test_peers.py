"""Finding the user behind a connection."""

import os
import socket

from swe_flywheel.api.service.peers import peer_user


def test_a_socket_that_was_closed_or_never_connected_is_nobodys():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_server(("127.0.0.1", 0)) as other:
        with socket.create_connection(server.getsockname()) as client:
            ends = client.getsockname(), server.getsockname()
            client.shutdown(socket.SHUT_WR)
            assert peer_user(*ends) == os.geteuid()
        assert peer_user(*ends) is None and peer_user(other.getsockname(), server.getsockname()) is None
