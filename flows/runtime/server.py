"""Chooses the Prefect server that a command talks to: the team's, or the home's own."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import certifi

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.prefect_server import NO_TELEMETRY, PrefectServer
from swe_flywheel.infra.text import one_line, without_credentials

LOGIN_HINT = "`flywheel status` shows the UI's login."
"""The login itself is kept out of messages, which end up in logs."""
_QUIET_LOGGING = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
}


@dataclass(frozen=True)
class Connection:
    """The address of a Prefect server's API, and how to sign in to it."""

    api_url: str
    login: str | None = field(repr=False)
    """Set only for the home's own server. For any other, Prefect uses the login that the user has configured."""
    certificates: Path | None = None
    """The authorities that clients trust, if not the usual ones."""

    @property
    def ui_address(self) -> str:
        """The address of the server's web UI, without any login."""
        return without_credentials(os.environ.get("PREFECT_UI_URL") or self.api_url.rstrip("/").removesuffix("/api"))

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Point Prefect's clients at this server for the length of the block."""
        from prefect.settings import temporary_settings

        settings: dict[Any, str] = {"api.url": self.api_url}
        if self.login:
            settings["api.auth_string"] = self.login
        if self.certificates:
            settings["api.ssl_cert_file"] = str(self.certificates)
        with temporary_settings(settings):
            yield

    def check(self) -> None:
        """Raise `FlywheelError` unless the server answers and accepts the login. Call it inside `selected`."""
        from prefect import get_client
        from prefect.exceptions import PrefectHTTPStatusError

        try:
            with get_client(sync_client=True) as client:
                client.hello()
        except Exception as error:
            address = without_credentials(self.api_url)
            if isinstance(error, PrefectHTTPStatusError) and error.response.status_code == 401:
                raise FlywheelError(
                    f"the Prefect server at {address} asks for a login; set PREFECT_API_AUTH_STRING to its"
                    " user:password (a home's is in `flywheel status`), or PREFECT_API_KEY for Prefect Cloud"
                ) from error
            cause = one_line(str(error.__cause__ or error), 120)
            raise FlywheelError(
                f"no Prefect server answers at {address} ({cause}); mend PREFECT_API_URL, or set it to nothing"
            ) from error


def prepare_prefect(home: Home) -> None:
    """Set the environment variables that Prefect reads when it is imported."""
    os.environ.update(NO_TELEMETRY | _QUIET_LOGGING)
    if "PREFECT_API_URL" not in os.environ and (url := _signed_in_url()):
        os.environ["PREFECT_API_URL"] = url
    if not os.environ.get("PREFECT_API_URL"):
        os.environ.setdefault("PREFECT_HOME", str(PrefectServer(home.folder()).folder))
        _bypass_proxies("127.0.0.1")


def _signed_in_url() -> str | None:
    """Return the server of the user's active Prefect profile, if that has a login, as after `prefect cloud login`.

    Prefect's own reader cannot be used, since importing it fixes its home. A profile with no login is often left over
    from a trial of `prefect server start`.
    """
    default = Path(os.environ.get("PREFECT_HOME") or "~/.prefect", "profiles.toml")
    path = Path(os.environ.get("PREFECT_PROFILES_PATH") or default).expanduser()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        profile = document.get("profiles", {}).get(os.environ.get("PREFECT_PROFILE") or document.get("active"), {})
        has_login = profile.get("PREFECT_API_KEY") or profile.get("PREFECT_API_AUTH_STRING")
        return str(profile.get("PREFECT_API_URL", "")) if has_login else None
    except OSError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"cannot read Prefect's profiles in {path}: {error}") from None


def open_server(home: Home, port: int | None = None) -> Connection:
    """Return the server that `PREFECT_API_URL` names, or else start the home's own, on `port` if given."""
    prepare_prefect(home)
    home_server = PrefectServer(home.folder())
    if api_url := os.environ.get("PREFECT_API_URL"):
        if port:
            raise InputError(
                "--port is for a server of this home's own; leave it out, or set PREFECT_API_URL to nothing"
            )
        normalised_url = api_url.rstrip("/").replace("//localhost:", "//127.0.0.1:")
        if normalised_url != f"{home_server.address()}/api":
            return Connection(api_url, None)
    address = home_server.start(port)
    # A cluster's workers are sent these settings, and lack the home's files.
    certificates = None if home.settings.cluster.address else _write_one_certificate(home_server.folder)
    return Connection(f"{address}/api", home_server.login(), certificates)


def _write_one_certificate(folder: Path) -> Path:
    """Write a list of one authority, for clients of the home's server, which speak plain HTTP and use none.

    Prefect makes a client for every task, and each would spend 20 ms on loading the whole list.
    """
    first, end, _ = Path(certifi.where()).read_bytes().partition(b"-----END CERTIFICATE-----\n")
    path = folder / "unused-certificate.pem"
    write_atomically(path, first + end)
    return path


def keep_alive(home: Home) -> AbstractContextManager[None]:
    """Return a context that restarts the home's server if it dies. With `PREFECT_API_URL` set, it does nothing."""
    if os.environ.get("PREFECT_API_URL"):
        return nullcontext()
    return PrefectServer(home.folder()).keep_running()


def _bypass_proxies(host: str) -> None:
    """Add `host` to `no_proxy` and `NO_PROXY`. Clients differ in which they read, so both get all that either had."""
    variables = ("no_proxy", "NO_PROXY")
    listed = [entry for name in variables for entry in os.environ.get(name, "").split(",") if entry]
    hosts = dict.fromkeys([*listed, host])
    for name in variables:
        os.environ[name] = "*" if "*" in hosts else ",".join(hosts)
