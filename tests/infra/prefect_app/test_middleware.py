"""What stands between a request and Prefect's application."""

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from swe_flywheel.infra.prefect_app import middleware
from swe_flywheel.infra.prefect_app.middleware import RetryWhenBusy, RunBeforeFirstUse


def echo_that_is_busy(times):
    """It fails as Prefect's does: an error, which a handler turns into 503."""
    failures = iter(range(times))

    async def echo(request):
        body = await request.body()
        if next(failures, None) is not None:
            raise OSError("database is locked")
        return Response(body)

    handlers = {Exception: lambda request, error: Response(status_code=503)}
    return Starlette(routes=[Route("/{path}", echo, methods=["POST"])], exception_handlers=handlers)


def test_a_request_that_met_a_writer_is_repeated_with_its_body(monkeypatch):
    monkeypatch.setattr(middleware, "_LONGEST_PAUSE", 0)
    answer = TestClient(RetryWhenBusy(echo_that_is_busy(3))).post("/run", content=b"parameters")
    assert (answer.status_code, answer.content) == (200, b"parameters")


def test_a_server_that_stays_busy_says_so(monkeypatch):
    monkeypatch.setattr(middleware, "_LONGEST_PAUSE", 0)
    client = TestClient(RetryWhenBusy(echo_that_is_busy(1000)), raise_server_exceptions=False)
    assert client.post("/run").status_code == 503


def test_a_preparation_runs_once_and_only_for_its_paths():
    calls = []

    async def prepare():
        calls.append("prepared")

    client = TestClient(RunBeforeFirstUse(echo_that_is_busy(0), "/block_", prepare))
    for path in ("/flows", "/block_types", "/block_schemas"):
        calls.append(client.post(path).url.path)
    assert calls == ["/flows", "prepared", "/block_types", "/block_schemas"]
