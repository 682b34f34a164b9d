"""A gate before the package indexes, for a project that has a private index which the build lacks.

Any name that such a project asks for may be private, and so a stranger's on another index. The gate passes a name only
if it is known to be public, the user's recipe names it, or an installation of public packages has needed it. Since it
stands where the indexes do, that holds for every installer and every build back end.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REFUSED = "not known to be public, so asked of no index"
"""How the log's line about the refused names starts. The host looks for it."""
_ADDRESS = "127.0.0.2"
"""The host's proxy must go on serving `127.0.0.1`, where an index of the user's may be."""
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "PIP_INDEX_URL")


def package_name(requirement: str) -> str:
    """Return the canonical name of the package that a requirement starts with."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


class IndexGate:
    """Decides which names the indexes are asked for. With `public` None, the project has no private index: all are."""

    def __init__(self, public: Collection[str] | None, named: Collection[str]) -> None:
        self._is_needed = public is not None
        self._public = set(public or ())
        self._named = set(named)
        self._refused: set[str] = set()
        self._is_resolving_public = False

    def admits(self, name: str) -> bool:
        """Say whether a package may be asked for, and remember the answer."""
        if self._is_resolving_public and self._is_needed:
            self._public.add(name)
        if not self._is_needed or name in self._public or name in self._named:
            return True
        self._refused.add(name)
        return False

    def public_part(self, requirements: Collection[str]) -> list[str]:
        """Return the public ones among requirements that are not all public. Resolving them teaches what they need."""
        public = [line for line in requirements if package_name(line) in self._public]
        return public if len(public) < len(requirements) else []

    @contextmanager
    def resolving(self, requirements: Collection[str]) -> Iterator[None]:
        """Wrap an installer's run. If all its requirements are public, so is whatever they need."""
        self._is_resolving_public = self._public.issuperset(map(package_name, requirements))
        try:
            yield
        finally:
            self._is_resolving_public = False

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Lead the installers' requests through the gate during the block, and then log what it refused."""
        if not self._is_needed:
            yield
            return
        indexes: list[str] = []
        server = ThreadingHTTPServer((_ADDRESS, 0), _handler_for(self, indexes))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        before = dict(os.environ)
        for variable in filter(before.get, _INDEX_VARIABLES):
            first = len(indexes)
            indexes += before[variable].split()
            gates = (f"http://{_ADDRESS}:{server.server_port}/{number}/" for number in range(first, len(indexes)))
            os.environ[variable] = " ".join(gates)
        os.environ.update(no_proxy=_ADDRESS, NO_PROXY=_ADDRESS)
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
            os.environ.update({variable: before[variable] for variable in _INDEX_VARIABLES if variable in before})
            if refused := sorted(self._refused - self._public):
                print(f"\n{REFUSED}: {', '.join(refused)}", flush=True)


def _handler_for(gate: IndexGate, indexes: list[str]) -> type[BaseHTTPRequestHandler]:
    """Make the handler that redirects `/N/name/` to that package's page on index number N, or says it has none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            page = re.fullmatch(r"/(\d+)/([\w.-]+)/?", self.path)
            if page and int(page[1]) < len(indexes) and gate.admits(package_name(page[2])):
                self.send_response(307)
                self.send_header("Location", f"{indexes[int(page[1])].rstrip('/')}/{package_name(page[2])}/")
            else:
                self.send_response(404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """Keep the requests out of the build's log."""

    return Handler
