"""System packages, unpacked into the environment. That needs no root, and so works in both sandboxes."""

from __future__ import annotations

import glob
import os
import shutil

from .logged_commands import CommandFailed, require, succeeds

ROOT = "/env/system"
_STATE = "/tmp/tmp/apt"


def install_system(packages: list[str]) -> list[str]:
    """Unpack the packages that the system lacks, and list their archives. Their own set-up scripts do not run."""
    if not shutil.which("apt-get"):
        print("error: system_packages needs apt; install them on the host, or give the recipe an image", flush=True)
        raise CommandFailed
    for folder in ("lists/partial", "archives/partial", "none"):
        os.makedirs(f"{_STATE}/{folder}")
    settings = f'Dir::State "{_STATE}"; Dir::Cache "{_STATE}"; Dir::State::status "/var/lib/dpkg/status";'
    settings += f'Dir::Etc::parts "{_STATE}/none"; Dir::Etc::preferencesparts "{_STATE}/none"; Debug::NoLocking "1";'
    with open(f"{_STATE}/apt.conf", "w") as file:
        file.write(settings.replace(";", ";\n") + 'Acquire::Languages "none";\n')
    os.environ["APT_CONFIG"] = file.name
    fetch = ["apt-get", "-qq", "install", "--download-only", "--no-install-recommends", "--no-upgrade", "--", *packages]
    if not succeeds(*fetch):  # With no lists, this works only if all are installed.
        succeeds("apt-get", "-qq", "update")
        require(*fetch)
    archives = sorted(glob.glob(f"{_STATE}/archives/*.deb"))
    for archive in archives:
        require("dpkg-deb", "--extract", archive, ROOT)
    for folder in ("doc", "man", "locale"):
        shutil.rmtree(f"{ROOT}/usr/share/{folder}", ignore_errors=True)
    return [os.path.basename(archive) for archive in archives]


def use_system() -> None:
    """Add the unpacked programs, libraries and headers to the search paths, after the project's own folders."""
    searched = {
        "PATH": [f"{ROOT}/usr/bin", f"{ROOT}/usr/sbin", f"{ROOT}/bin", f"{ROOT}/usr/games"],
        "LD_LIBRARY_PATH": [f"{ROOT}/usr/lib", f"{ROOT}/usr/lib/*-linux-*", f"{ROOT}/lib/*-linux-*"],
        "LIBRARY_PATH": [f"{ROOT}/usr/lib", f"{ROOT}/usr/lib/*-linux-*"],
        "CPATH": [f"{ROOT}/usr/include", f"{ROOT}/usr/include/*-linux-*"],
    }
    # Debian keeps PostgreSQL's programs off the path, behind wrappers that its set-up scripts configure.
    searched["PATH"][:0] = [f"{ROOT}/usr/lib/postgresql/*/bin", "/usr/lib/postgresql/*/bin"]
    for name, patterns in searched.items():
        folders = [folder for pattern in patterns for folder in sorted(glob.glob(pattern), reverse=True)]
        current = [folder for folder in os.environ.get(name, "").split(":") if folder]
        project_folders = [folder for folder in current if folder.startswith(("/env/", "/work/", "/tmp/"))]
        if folders:
            os.environ[name] = ":".join(dict.fromkeys([*project_folders, *folders, *current]))
