"""Building an environment once, and running guest programs in it."""

import json
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from swe_flywheel.environments.guests import ENV, MAIN, guest_files
from swe_flywheel.environments.layout import belongs_to_verifier, is_leftover
from swe_flywheel.environments.records import Declaration, Environment
from swe_flywheel.environments.trees import (
    Tree,
    load_tree,
    read_archive,
    store_tree,
    with_changes,
    write_tree,
)
from swe_flywheel.infra import index
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home, staged
from swe_flywheel.infra.sandbox.protocol import TOOLS, Command, File, Limits, Result
from swe_flywheel.infra.text import one_line, without_credentials

_CERTIFICATES = f"{TOOLS}/certificates.pem"
_INTERMEDIATE = (".c", ".cpp", ".o", ".html")


class BuildError(FlywheelError):
    pass


def declaration_key(recipe: Declaration) -> str:
    return stable_id(recipe.model_dump())


def build(home: Home, recipe: Declaration, snapshot: str, version: str | None) -> Environment:
    outputs = _run_build(home, recipe, snapshot, version, lock=None)
    report = json.loads(outputs["report.json"])
    generated = read_archive(outputs["products.tar"]).items()
    products = {
        path: file
        for path, file in generated
        if not (is_leftover(path) or belongs_to_verifier(path) or path.endswith(_INTERMEDIATE))
    }
    key, stored = declaration_key(recipe), store_tree(home.blobs, products)
    environment = Environment(
        id=stable_id(key, report["lock"], stored),
        declaration=key,
        recipe=recipe,
        snapshot=snapshot,
        version=version,
        lock=report["lock"],
        installed=report["installed"],
        products=stored,
    )
    _installed(home, environment, outputs)
    return environment


def with_products(home: Home, environment: Environment, tree: Tree) -> Tree:
    """The tree with the files that a build generates, such as `_version.py`."""
    return with_changes(load_tree(home.blobs, environment.products), tree)


def run_guest(
    home: Home,
    environment: Environment,
    tree: Tree,
    program: str,
    request: dict[str, Any],
    limits: Limits,
    hash_seed: int = 0,
) -> Result:
    variables = {
        "PATH": f"{ENV}/bin:/usr/local/bin:/usr/bin:/bin",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": str(hash_seed),
        "CI": "true",  # Hypothesis then draws the same examples every time.
        # One thread, so that the caps mean the same on a machine with many cores.
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    }
    files = guest_files(program, request, with_products(home, environment, tree))
    mounts = {ENV: _installed(home, environment)}
    return home.sandbox.run(Command([f"{ENV}/bin/python", MAIN], limits, files, variables, mounts))


def _installed(home: Home, environment: Environment, outputs: dict[str, bytes] | None = None) -> Path:
    """The environment's folder for this runtime, built again from its lock if it is not there."""
    folder = home.folder("builds") / f"{environment.id}-{home.sandbox.runtime}"
    if folder.exists():
        return folder
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            recipe, snapshot = environment.recipe, environment.snapshot
            outputs = outputs or _run_build(home, recipe, snapshot, environment.version, environment.lock)
            with staged(folder) as partial:
                write_tree(read_archive(outputs["env.tar"], home.settings.build.disk_mb << 20), partial)
    return folder


def _run_build(
    home: Home, recipe: Declaration, snapshot: str, version: str | None, lock: list[str] | None
) -> dict[str, bytes]:
    result = home.sandbox.run(_build_command(home, recipe, load_tree(home.blobs, snapshot), version, lock))
    if result.status == 0 and result.files.keys() >= {"env.tar", "products.tar", "report.json"}:
        return dict(result.files)
    output = without_credentials(result.output.decode(errors="replace"))
    log = home.folder("logs") / f"build-{declaration_key(recipe)}.log"
    log.write_text(output)
    cause = f"it passed the cap on {result.exceeded}" if result.exceeded else build_failure_cause(output)
    raise BuildError(f"the build failed: {cause} (full log: {log})")


def _build_command(home: Home, recipe: Declaration, tree: Tree, version: str | None, lock: list[str] | None) -> Command:
    from uv import find_uv_bin

    settings, url = home.settings.build, index.index_url(home.settings.build)
    variables = {
        **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE"), _CERTIFICATES),
        **dict.fromkeys(("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), url),
    }
    if "PKG-INFO" not in tree:  # The tree has no history for these tools to read.
        variables |= dict.fromkeys(("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION"), version or "0.1.0")
    request = recipe.model_dump() | {"lock": lock, "uv": metadata.version("uv")}
    allowed = {index.host_and_port(host if "://" in host else f"https://{host}") for host in settings.allow_hosts}
    memory = max(4096, home.settings.sandbox.memory_mb)
    return Command(
        [home.sandbox.python, "-S", MAIN],
        Limits(settings.seconds, settings.seconds, memory, 1024, settings.disk_mb),
        guest_files("build", request, tree) | {_CERTIFICATES: File(index.certificates())},
        variables,
        # A container may not run the host's programs, so there the guest installs uv from the index.
        read_only={"/uv": Path(find_uv_bin())} if home.sandbox.name == "native" else {},
        extra_scratch=[ENV],
        hosts=index.index_hosts(url) | allowed,
    )


def build_failure_cause(output: str) -> str:
    """The most telling part of an installer's output, on one line."""
    exceptions = re.findall(r"^\W*([\w.]*(?:Error|Exception)\b: .+)", output, re.M)
    if exceptions:
        return one_line(exceptions[-1], 200)
    report = re.split(r"^\s*hint:", output[max(output.rfind("\nerror:"), 0) :], flags=re.M)[0]
    return one_line(re.sub(r"[^\x00-\x7f]|\b(error|cause):", "", report), 280) or "the installer gave no reason"
