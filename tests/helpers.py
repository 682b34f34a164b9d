import json
import shutil
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.sections import Settings, SourceSettings
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.mining.request import MiningRequest
from swe_flywheel.verifiers.mining.stage import mine
from tests.repositories import tree

PRICES = "src/shop/prices.py"
HOSTILE = "</script><img src=x onerror=alert(1)> **bold** [link](http://example.invalid) \x1b[31m"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


def events(api, name, since=None):
    wanted = {"filter": {"event": {"name": [f"flywheel.{name}"]}, **({"occurred": {"since": since}} if since else {})}}
    return httpx.post(f"{api}/events/filter", json=wanted, timeout=60).json()["events"]


def sandboxed_by(process):
    """What a command is running in a built environment just now."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):  # It may have ended.
            found += [child] * (child.cmdline()[:1] == ["/env/bin/python"])
    return found


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def open_home(path, **settings):
    return Home(path, Settings.model_validate({"sandbox": {"backend": "native"}} | settings))


def mine_into(home, *locations, kinds=("commit", "mutation"), limit=8, recipe=None, chat=None, **request):
    settings = [SourceSettings(location=str(location), recipe=recipe or {}) for location in locations]
    fetched = [fetch(home, locate(source)) for source in settings]
    return mine(home, on_threads, fetched, MiningRequest(kinds=kinds, limit=limit, **request), chat)


def case_for(home, kind, function):
    cases = active_cases(home.store, "default")
    return next(case for case in cases if case.task.kind == kind and case.task.focus.endswith(f"::{function}"))


def only_case(home):
    (case,) = active_cases(home.store, "default")
    return case


def verdicts(home, case):
    """Of gold and of the empty patch."""
    grader = Grader(home, case)
    return tuple(grader.grade(patch).verdict for patch in (home.blobs.get(case.task.gold_patch), b""))


def stored_bytes(home):
    """All that the home holds, with its compressed blobs opened."""
    found = []
    for path in filter(Path.is_file, home.path.rglob("*")):
        found.append(path.read_bytes())
        with suppress(zlib.error):
            found.append(zlib.decompress(found[-1]))
    return b"".join(found)


def patch_of(start, *edits):
    """Each edit maps paths to new text, to None, or to an (old, new) pair."""
    changed = start
    for path, edit in (item for files in edits for item in files.items()):
        if type(edit) is tuple:
            old, new = (part.encode() for part in edit)
            assert old in content(changed, path)
            edit = content(changed, path).replace(old, new) if old else content(changed, path) + new
        changed = with_changes(changed, {path: edit} if edit is None or hasattr(edit, "mode") else tree({path: edit}))
    return make_patch(start, changed)


def flywheel(*arguments, status=0, **options):
    """Run the command with --json. Returns the document and standard error."""
    command = [sys.executable, "-m", "swe_flywheel", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), done.stderr
