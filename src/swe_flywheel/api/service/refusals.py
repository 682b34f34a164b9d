"""The service's responses: JSON, with every error as `{"error": "..."}`."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import JSONResponse

from swe_flywheel.infra.text import one_line, without_credentials


class JsonResponse(JSONResponse):
    """A JSON response in ASCII, since a patch that is not UTF-8 holds lone surrogates."""

    def render(self, content: Any) -> bytes:
        """Encode the body, escaping every character outside ASCII."""
        return json.dumps(content).encode()


class Refusal(Exception):
    """Raised to answer a request with an HTTP error status and its cause."""

    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers

    def response(self) -> JsonResponse:
        """Return the response, with the cause on one line and without any credentials."""
        return JsonResponse({"error": one_line(without_credentials(str(self)), 1000)}, self.status, self.headers)


def overloaded(cause: str, retry_seconds: int = 1) -> Refusal:
    """Return a 429 refusal that tells the client when to try again."""
    return Refusal(429, f"{cause}; try again later", {"Retry-After": str(retry_seconds)})
