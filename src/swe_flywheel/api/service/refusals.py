"""How the service answers: JSON, with every error as `{"error": "..."}`."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import JSONResponse

from swe_flywheel.infra.text import one_line, without_credentials


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # ASCII, since a patch that is not UTF-8 holds lone surrogates.


class Refusal(Exception):
    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status, self.headers = status, headers

    def answer(self) -> JsonResponse:
        return JsonResponse({"error": one_line(without_credentials(str(self)), 1000)}, self.status, self.headers)


def overloaded(cause: str, seconds: int = 1) -> Refusal:
    return Refusal(429, f"{cause}; try again later", {"Retry-After": str(seconds)})
