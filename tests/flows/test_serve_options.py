"""What `serve` refuses."""

import pytest

from tests.helpers import flywheel


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--cron", "every night", "."], "is no cron schedule"),
        (["--cron", "0 2 * * *"], "no source was given"),
        (["--timezone", "Mars/Olympus"], "unknown time zone"),
        (["--port", "70000"], "a port is from 1"),
    ],
)
def test_serve_refuses_bad_input_before_it_starts_a_server(tmp_path, arguments, cause):
    assert cause in flywheel("serve", *arguments, cwd=tmp_path, status=2)[0]["error"]
    assert not (tmp_path / ".flywheel/prefect/server.json").exists()
