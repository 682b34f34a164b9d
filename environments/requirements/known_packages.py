"""Well-known packages, by the module that each provides. Only these are installed without being declared.

Anyone can publish under a free name, so a name belongs here only if an established project holds it.
"""

import re

from packaging.utils import canonicalize_name

_NAMED_FOR_THEIR_MODULE = """
    aiofiles aiohttp aioresponses aiosqlite alembic annotated_types anyio appdirs argcomplete arrow asgiref astroid
    asttokens async_timeout asyncpg asynctest attrs babel bcrypt betamax bitarray black bleach blinker boltons boto3
    botocore bottle brotli cachetools cattrs cbor2 celery certifi cffi chardet charset_normalizer cheroot cherrypy click
    cloudpickle colorama colorlog configobj coverage cryptography cssselect cycler cytoolz dask dateparser ddt decorator
    deepdiff defusedxml deprecated dill dirty_equals diskcache distlib distro django docopt docutils duckdb
    email_validator emoji eventlet exceptiongroup executing faker fakeredis falcon fastapi fastjsonschema feedparser
    filelock flaky flask flexmock freezegun frozendict frozenlist fsspec future gevent graphviz greenlet gunicorn h11 h2
    h5py html5lib httpbin httpcore httpretty httpx humanize hypothesis idna imageio importlib_metadata
    importlib_resources inflect inflection iniconfig inline_snapshot ipykernel ipywidgets iso8601 isodate itsdangerous
    jedi jinja2 jmespath joblib jsonpatch jsonpickle jsonpointer jsonschema keyring lark libcst loguru lxml lz4 mako
    markdown markupsafe marshmallow matplotlib mistune mock mongomock more_itertools moto mpmath msgpack msgspec
    multidict mypy mypy_extensions natsort nbformat nest_asyncio netaddr networkx nltk nose nose2 numba numexpr numpy
    oauthlib openpyxl orjson outcome packaging pandas parameterized paramiko parse parso pathspec peewee pendulum
    pexpect phonenumbers pint pip platformdirs plotly pluggy ply polars pretend prettytable prometheus_client
    prompt_toolkit psutil ptyprocess py pyarrow pyasn1 pycodestyle pycountry pycparser pycurl pydantic pydantic_core
    pydantic_settings pydot pyfakefs pyflakes pygments pymongo pymysql pyparsing pyperclip pyproj pyrsistent
    pytest_asyncio pytest_benchmark pytest_cases pytest_django pytest_httpbin pytest_httpserver pytest_httpx pytest_mock
    pytest_subtests pytest_timeout pytest_trio pytz quart rapidfuzz rdflib redis referencing regex requests
    requests_mock requests_oauthlib requests_toolbelt responses respx rich rsa schema scipy seaborn semver sentry_sdk
    setuptools setuptools_scm shapely shellingham simplejson six sniffio sortedcontainers soupsieve sphinx sqlalchemy
    sqlparse starlette statsmodels structlog sybil sympy syrupy tabulate tenacity termcolor testfixtures testpath
    testresources testscenarios testtools text_unidecode threadpoolctl time_machine toml tomli tomli_w tomlkit toolz
    torch tornado tqdm traitlets trio trustme twisted typeguard typer typing_extensions typing_inspect tzdata tzlocal
    ujson unidecode unittest2 urllib3 uvicorn uvloop validators vine virtualenv voluptuous waitress watchdog wcwidth
    webcolors webob websockets webtest werkzeug wheel wrapt wsproto wtforms xarray xlrd xlsxwriter xmltodict xxhash yarl
    zipp zstandard
"""
PACKAGES = {module: module.replace("_", "-") for module in _NAMED_FOR_THEIR_MODULE.split()} | {
    "argon2": "argon2-cffi",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "bson": "pymongo",
    "cattr": "cattrs",
    "Crypto": "pycryptodome",
    "Cryptodome": "pycryptodomex",
    "cv2": "opencv-python-headless",
    "Cython": "cython",
    "dateutil": "python-dateutil",
    "dns": "dnspython",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "factory": "factory-boy",
    "git": "gitpython",
    "graphql": "graphql-core",
    "grpc": "grpcio",
    "hamcrest": "pyhamcrest",
    "IPython": "ipython",
    "jose": "python-jose",
    "jwt": "pyjwt",
    "markdown_it": "markdown-it-py",
    "multipart": "python-multipart",
    "MySQLdb": "mysqlclient",
    "nacl": "pynacl",
    "OpenSSL": "pyopenssl",
    "past": "future",
    "PIL": "pillow",
    "pkg_resources": "setuptools<81",
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
    "rest_framework": "djangorestframework",
    "ruamel": "ruamel.yaml",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "slugify": "python-slugify",
    "socks": "pysocks",
    "vcr": "vcrpy",
    "websocket": "websocket-client",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
"""The requirement to install for each well-known module."""


def distribution_of(module: str) -> str:
    """Return the requirement that would install a module. For one that is not listed, this is only a guess."""
    return PACKAGES.get(module, module.replace("_", "-"))


def package_of(module: str) -> str:
    """Return the bare name of the package that provides a module, without a version or extras."""
    return re.split(r"[<\[]", distribution_of(module))[0]


_TOOLS = """
    build cmake cppy editables extension-helpers flit flit-core flit-scm hatch-fancy-pypi-readme hatch-requirements-txt
    hatch-vcs hatchling maturin meson meson-python nanobind ninja oldest-supported-numpy patchelf pbr pdm-backend
    pdm-pep517 poetry poetry-core poetry-dynamic-versioning pybind11 pytest pytest-cov pytest-doctestplus pytest-runner
    pytest-xdist scikit-build scikit-build-core setuptools-git-versioning setuptools-rust setuptools-scm-git-archive uv
    uv-build versioneer versioningit
"""
"""Build tools and test runners, which no test is expected to import without declaring them."""
WELL_KNOWN = frozenset(canonicalize_name(name) for name in (*map(package_of, PACKAGES), *_TOOLS.split()))
"""The canonical names of the well-known packages."""
