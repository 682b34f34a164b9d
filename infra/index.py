"""The package index: where it is, which hosts serve it, and its source distributions."""

import os
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, NoSuchProjectError, PyPISimple

from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.settings import BuildSettings
from swe_flywheel.infra.text import one_line, without_credentials

_MAX_SDIST_BYTES = 256 << 20


def index_url(settings: BuildSettings) -> str:
    variables = (os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"))
    return settings.index_url or next(filter(None, variables), PYPI_SIMPLE_ENDPOINT)


def certificates() -> bytes:
    """The authorities that the host trusts, for a build to trust too."""
    bundles = (os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"))
    return Path(next((path for path in bundles if path and os.path.isfile(path)), certifi.where())).read_bytes()


@cache
def index_hosts(url: str) -> frozenset[str]:
    """The index's own `host:port`, and those that it serves files from."""
    return frozenset(map(host_and_port, [url, *(package.url for package in _packages(url, "pytest"))]))


def host_and_port(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or (80 if parts.scheme == 'http' else 443)}"


def download_sdist(url: str, name: str, version: str) -> bytes:
    releases = [package for package in _packages(url, name) if _same_version(package.version, version)]
    if not releases:
        raise InputError(f"the package index has no {name}=={version}; check the version")
    sdist = next((package for package in releases if package.package_type == "sdist"), None)
    if sdist is None:
        raise InputError(f"{name}=={version} has no source distribution; mine its git repository instead")
    if (sdist.size or 0) > _MAX_SDIST_BYTES:
        raise InputError(f"{sdist.filename} is larger than the limit of {_MAX_SDIST_BYTES >> 20} MB")
    try:
        response = requests.get(sdist.url, timeout=120)
        response.raise_for_status()
    except requests.RequestException as error:
        raise _unreachable(error) from error
    if sdist.digests.get("sha256") not in (None, digest(response.content)):
        raise FlywheelError(f"{sdist.filename} does not match the index's hash; try again")
    return response.content


def _packages(url: str, name: str) -> list[DistributionPackage]:
    try:
        with PyPISimple(url) as client:
            return client.get_project_page(name, timeout=120).packages
    except NoSuchProjectError:
        raise InputError(f"the package index has no package named {name!r}; check the name") from None
    except requests.RequestException as error:
        raise _unreachable(error) from error


def _unreachable(error: Exception) -> FlywheelError:
    cause = one_line(without_credentials(str(error)), 200)
    return FlywheelError(f"cannot reach the package index ({cause}); check the network or build.index_url")


def _same_version(listed: str | None, wanted: str) -> bool:
    try:
        return Version(listed or "") == Version(wanted)
    except InvalidVersion:
        return listed == wanted
