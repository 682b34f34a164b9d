"""The package index: where it is, which hosts serve it, and its source distributions."""

import base64
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import certifi
import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, NoSuchProjectError, PyPISimple

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import Login
from swe_flywheel.infra.settings.sections import BuildSettings
from swe_flywheel.infra.text import one_line, without_credentials

_MAX_SDIST_BYTES = 256 << 20


class Index(NamedTuple):
    """An index as a build sees it. One that needs a login is asked in plain HTTP, through the proxy."""

    url: str
    logins: dict[str, Login]


def index_url(settings: BuildSettings) -> str:
    """Return the default index: from the settings, or uv's or pip's variables, or else PyPI."""
    variables = (os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"))
    return _expand_variables(settings.index_url or next(filter(None, variables), PYPI_SIMPLE_ENDPOINT))


def index_urls(settings: BuildSettings) -> list[str]:
    """Return the indexes in the order in which they are asked: the extra ones, then the default."""
    return [*map(_expand_variables, settings.extra_index_urls), index_url(settings)]


def npm_registry(settings: BuildSettings) -> str | None:
    """Return the npm registry that the settings or npm's variables name, or None for npm's default."""
    url = settings.npm_registry or os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry")  # noqa: SIM112
    return _expand_variables(url) if url else None


def _expand_variables(url: str) -> str:
    """Replace each `${NAME}` in a URL's login by that environment variable."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"an index's URL uses ${{{match[1]}}}, which is not set", advice="export it")
        return quote(os.environ[match[1]], safe="")

    if "${" in without_credentials(url):
        raise InputError("a build sees all of an index's URL but the login", advice="use ${...} only before the @")
    return re.sub(r"\$\{(\w+)\}", value, url)


def index_for_build(url: str) -> Index:
    """Return an index as a build may see it: its login is taken out of the URL, and stays with the proxy."""
    login = _login_for(url)
    if login is None:
        return Index(url, {})
    plain = urlsplit(without_credentials(url))._replace(scheme="http").geturl()
    return Index(plain, {host_and_port(plain): login})


def _login_for(url: str) -> Login | None:
    """Return the login for an index, from its URL or from `.netrc`, or None if it has none."""
    parts = urlsplit(url)
    in_url = (unquote(parts.username), unquote(parts.password or "")) if parts.username is not None else None
    account = in_url or requests.utils.get_netrc_auth(url)
    if not account:
        return None
    user, password = account
    basic = base64.b64encode(f"{user}:{password}".encode()).decode()
    bare = urlsplit(without_credentials(url))
    # A password with no name is a token, as npm's registries want it.
    return Login(f"{bare.scheme}://{bare.netloc}", f"Basic {basic}" if user else f"Bearer {password}")


def certificates() -> bytes:
    """Return the certificate authorities that the host trusts, for a build to trust too."""
    bundles = (os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"))
    return Path(next((path for path in bundles if path and os.path.isfile(path)), certifi.where())).read_bytes()


@cache
def index_hosts(url: str) -> frozenset[str]:
    """Return the index's own `host:port`, and those from which it serves the files of a common package."""
    files = [package.url for package in _packages(url, "pytest")] if has_package(url, "pytest") else []
    return frozenset(map(host_and_port, [url, *files]))


def host_and_port(url: str) -> str:
    """Return a URL's `host:port`, with its scheme's default port if it gives none."""
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or (80 if parts.scheme == 'http' else 443)}"


def download_sdist(urls: Sequence[str], name: str, version: str) -> tuple[bytes, str]:
    """Download a release's sdist from the first index that has the package.

    Return the archive, and the day of its upload, which is empty if the index does not say.
    """
    url = next((url for url in urls[:-1] if has_package(url, name)), urls[-1])
    releases = [package for package in _packages(url, name) if _same_version(package.version, version)]
    if not releases:
        raise InputError(f"the package index has no {name}=={version}; check the version")
    sdist = next((package for package in releases if package.package_type == "sdist"), None)
    if sdist is None:
        raise InputError(f"{name}=={version} has no source distribution; mine its git repository instead")
    if (sdist.size or 0) > _MAX_SDIST_BYTES:
        raise InputError(f"{sdist.filename} is larger than the limit of {_MAX_SDIST_BYTES >> 20} MB")
    headers = {}
    if (login := _login_for(url)) and host_and_port(sdist.url) == host_and_port(url):
        headers["Authorization"] = login.authorization
    try:
        response = requests.get(sdist.url, timeout=120, headers=headers)
        response.raise_for_status()
    except requests.RequestException as error:
        raise _unreachable(error) from error
    if sdist.digests.get("sha256") not in (None, digest(response.content)):
        raise FlywheelError(f"{sdist.filename} does not match the index's hash; try again")
    return response.content, sdist.upload_time.date().isoformat() if sdist.upload_time else ""


@cache
def has_package(url: str, name: str) -> bool:
    """Return whether an index lists any file for a package."""
    try:
        return bool(_packages(url, name))
    except InputError:
        return False


def _packages(url: str, name: str) -> list[DistributionPackage]:
    """List the files that an index has for a package. Raise `InputError` if it does not know the name."""
    try:
        with PyPISimple(url) as client:
            return client.get_project_page(name, timeout=120).packages
    except NoSuchProjectError:
        raise InputError(f"the package index has no package named {name!r}; check the name") from None
    except requests.RequestException as error:
        raise _unreachable(error) from error


def _unreachable(error: Exception) -> FlywheelError:
    cause = one_line(without_credentials(str(error)), 200)
    return FlywheelError(f"cannot reach the package index ({cause})", advice="check the network or build.index_url")


def _same_version(listed: str | None, requested: str) -> bool:
    try:
        return Version(listed or "") == Version(requested)
    except InvalidVersion:
        return listed == requested
