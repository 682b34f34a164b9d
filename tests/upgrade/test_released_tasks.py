"""Tasks that the last release stored are brought up to date before a trainer gets them."""

import http.server
import threading
import zipfile
from functools import partial

import pytest

from swe_flywheel import Flywheel, InputError
from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import load_tree, store_tree
from swe_flywheel.flows.exchange.packs import read_pack
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.storage.blobs import blob_names_in
from swe_flywheel.verifiers.grading.cases import cases_in
from swe_flywheel.verifiers.readiness import offer_cases
from tests.environments.roles.test_private_keys import BODY, PEM
from tests.helpers import case_for, open_home, patch_of
from tests.initials import BROKEN, RIGHT, SOURCE, WRONG, repository
from tests.repositories import tree, write
from tests.upgrade.conftest import run_with_release

pytestmark = pytest.mark.slow

DOCUMENTED = BROKEN.replace("\n", '\n    """\n    >>> initials("3 bears")\n    \'3B\'\n    """\n', 1)
FILES = {
    SOURCE: DOCUMENTED,
    "tox.ini": "[testenv]\ncommands = pytest --doctest-modules\n",
    "golden/digit.out": "3B",
    "tests/test_golden.py": """
        from names import initials
        def test_digit(): assert initials("3 bears") == open("golden/digit.out").read()
    """,
    "tests/test_internal.py": "import acme_internal\ndef test_internal(): assert acme_internal\n",
    "deploy/id_rsa": PEM,
    "names/keys.py": f"KEY = {PEM!r}\n",
}
MINE = """
from pathlib import Path
from swe_flywheel import Flywheel
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings import load_settings
from tests.helpers import mine_into
home = Home(Path(".flywheel"), load_settings())
mine_into(home, "names", kinds=["commit"])
Flywheel().sets_freeze()
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """An index on which a stranger has published `acme-internal`."""
    folder, wheel = tmp_path_factory.mktemp("index"), "acme_internal-1.0-py3-none-any.whl"
    page = write(folder / "acme-internal", {"index.html": f"<a href='{wheel}'>{wheel}</a>"})
    about = {"METADATA": "Metadata-Version: 2.1\nName: acme-internal\nVersion: 1.0\n", "WHEEL": "Wheel-Version: 1.0\n"}
    with zipfile.ZipFile(page / wheel, "w") as archive:
        archive.writestr("acme_internal.py", "")
        for name, text in (about | {"RECORD": ""}).items():
            archive.writestr(f"acme_internal-1.0.dist-info/{name}", text)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def stored(release, index, tmp_path_factory):
    """A folder with the home that the release mined, and froze as `default@1`."""
    settings = (
        f'sandbox.backend = "native"\naudit = {{inputs = 80, near_misses = 1}}\nbuild.extra_index_urls = "{index}"'
    )
    folder = write(tmp_path_factory.mktemp("stored"), {"flywheel.toml": settings})
    repository(folder / "names", FILES)
    run_with_release(release, folder, "-c", MINE)
    return folder


@pytest.fixture(scope="module")
def renewed(stored):
    flywheel = Flywheel(stored / ".flywheel", config=stored / "flywheel.toml")
    assert flywheel.sets_freeze()["name"] == "default@2"
    return flywheel


def case_of(flywheel, set_name="default"):
    (case,) = cases_in(flywheel._home.store, set_name)
    return case


def grade(flywheel, set_name, *edits):
    case = case_of(flywheel, set_name)
    return flywheel.grade(case.task.id, patch_of(starting_tree(flywheel._home, case.task), *edits), set=set_name)


def test_the_tests_that_the_release_lost_guard_the_same_task(renewed):
    old, new = case_of(renewed, "default@1"), case_of(renewed)
    assert (new.task.id, new.verifier.version, old.verifier.version) == (old.task.id, 2, 1)
    assert "names/__init__.py::names.initials" in new.pass_to_pass(renewed._home)
    assert new.roles(renewed._home).owns("golden/digit.out")
    assert grade(renewed, "default", WRONG, {"golden/digit.out": "B"})["verdict"] == "fail"
    assert grade(renewed, "default", RIGHT)["verdict"] == "pass"


def test_a_task_is_renewed_once_and_gc_keeps_its_new_build(renewed):
    assert renewed.sets_freeze()["name"] == "default@2"
    assert case_of(renewed).environment.id not in str(renewed.gc(dry_run=True)["folders"])


def test_a_strangers_package_is_left_out_of_the_new_version_and_holds_the_old_one_back(renewed):
    assert "acme-internal==1.0" in case_of(renewed, "default@1").environment.lock
    assert "acme-internal==1.0" not in case_of(renewed).environment.lock
    with pytest.raises(InputError, match="foreign package"):
        renewed.workspace(case_of(renewed).task.id, set="default@1")


def test_a_pack_holds_no_credential(renewed, tmp_path):
    renewed.export("swebench", tmp_path / "rows.jsonl")
    home = open_home(tmp_path / "home")
    (packed,) = read_pack(home, tmp_path / "rows.jsonl.pack")
    trees = [starting_tree(home, packed.task), gold_tree(home, packed.task)]
    trees.append(load_tree(home.blobs, packed.environment.snapshot))
    assert not any(BODY[0].encode() in file.data for tree in trees for file in tree.values())
    assert case_of(renewed, "default@1").task.snapshot not in blob_names_in(packed.model_dump_json())


def test_an_earlier_version_with_a_token_in_its_code_is_held_back(home):
    case = case_for(home, "commit", "clamp")
    leaky = gold_tree(home, case.task) | tree({"deploy.py": f"TOKEN = 'ghp_{'aB3' * 12}'\n"})
    outdated = case.but(task=case.task.but(snapshot=store_tree(home.blobs, leaky)))
    offer = offer_cases(home, on_threads, [case, outdated], None, as_is=True)
    assert (offer.cases, offer.held_back) == ([case], ((outdated, "secret"),))
