"""No package is installed only because it has a name that the project uses."""

import http.server
import json
import threading
import zipfile
from functools import partial

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.requirements.missing_modules import missing_module_advice, requirements_for_modules
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import mine_into, only_case, open_home
from tests.repositories import TWICE, one_fix, tree, write

STRANGERS = ("acme_internal", "acme_forked", "acme_sibling", "acme_optional")
TEAM = "https://team.example.invalid/simple"
BUILD = "[build-system]\nrequires = ['setuptools']\n"


@pytest.fixture
def index(tmp_path):
    """An index on which a stranger has published each of `STRANGERS`."""
    for module in STRANGERS:
        name, wheel = module.replace("_", "-"), f"{module}-1.0-py3-none-any.whl"
        page = write(tmp_path / "index" / name, {"index.html": f"<a href='{wheel}'>{wheel}</a>"})
        with zipfile.ZipFile(page / wheel, "w") as archive:
            archive.writestr(f"{module}.py", "")
            about = f"{module}-1.0.dist-info"
            archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{about}/RECORD", "")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
def test_only_what_the_project_takes_from_an_index_is_installed_from_one(tmp_path, index):
    pyproject = """
        [project]
        name = "twice"
        version = "1"
        dependencies = ["acme-forked", "acme-sibling"]
        optional-dependencies.speed = ["acme-optional"]
        [tool.uv.sources]
        acme-forked = {git = "https://git.example.invalid/forked"}
        [tool.setuptools]
        py-modules = ["twice", "speed"]
        [build-system]
        requires = ["setuptools"]
    """
    files = {
        "pyproject.toml": pyproject,
        "speed.py": "import acme_optional\n",
        "libs/sibling/pyproject.toml": f"[project]\nname = 'acme-sibling'\nversion = '2'\n{BUILD}",
        "libs/sibling/acme_sibling.py": "OURS = True\n",
        "test_internal.py": "import acme_internal\ndef test_internal(): pass\n",
        "test_forked.py": "import acme_forked\ndef test_forked(): pass\n",
        "test_speed.py": "import speed\ndef test_speed(): pass\n",
        "test_sibling.py": "from acme_sibling import OURS\ndef test_sibling(): pass\n",
    }
    home = open_home(tmp_path / "home", build={"extra_index_urls": index})
    mine_into(home, one_fix(tmp_path / "source", files), kinds=["commit"])
    case = only_case(home)
    assert [line for line in case.environment.lock if "acme" in line] == ["acme-optional==1.0"]
    assert {"test_speed.py::test_speed", "test_sibling.py::test_sibling"} <= set(case.pass_to_pass(home))


def installable(module, files, indexes=()):
    project = tree(TWICE | {"test_twice.py": "def test_nothing(): pass\n"} | files)
    return requirements_for_modules([module], project, detect_recipe(project, Recipe()), indexes).get(module)


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "setup(extras_require={'fast': ['Acme_Internal>=2']})"},
        {"setup.cfg": "[options]\ninstall_requires =\n  acme.internal\n"},
        {"docs/requirements.txt": "acme-internal==1  # for the examples\n"},
        {"pyproject.toml": "[tool.poetry.dependencies]\nacme-internal = {version = '1', optional = true}\n"},
        {"poetry.lock": "[[package]]\nname = 'acme-internal'\n"},
        {".github/workflows/ci.yml": "- run: pip install -U pytest 'acme-internal<3' && pytest\n"},
    ],
)
def test_a_name_that_is_declared_anywhere_may_be_installed(files):
    assert installable("acme_internal", files) == "acme-internal"


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"README.md": "pip install acme-internal"},
        {"requirements.txt": "-e git+https://git.example.invalid/a#egg=acme-internal\n"},
        {
            "requirements.txt": "acme-internal @ https://example.invalid/a.zip\n",
            "docs/requirements.txt": "acme-internal",
        },
        {"Pipfile": "[packages]\nacme-internal = {path = '../internal'}\n"},
        {"pyproject.toml": "[tool.poetry.dependencies]\nacme-internal = {version = '1', source = 'team'}\n"},
        {"pyproject.toml": "[project]\nname = 'acme-internal'\n[dependency-groups]\ntest = ['acme_internal[all]']\n"},
        {"uv.lock": "[[package]]\nname = 'acme-internal'\nsource = {registry = 'https://team.example.invalid/'}\n"},
        {"noxfile.py": "def tests(session):\n    session.install('-e', 'acme-internal')\n"},
        {"Makefile": "deps:\n\tpip install -i https://team.example.invalid/ acme-internal\n"},
    ],
)
def test_a_name_that_is_undeclared_or_comes_from_elsewhere_is_not_installed(files):
    assert installable("acme_internal", files) is None
    assert (
        detect_recipe(tree(files | {"test_a.py": "import acme_internal\ndef test_a(): pass\n"}), Recipe()).requirements
        == []
    )


def test_a_package_of_a_named_index_is_installed_once_that_index_is_configured():
    pyproject = "[tool.uv.sources]\nacme = {index = 'team'}\n"
    files = {"pyproject.toml": pyproject + "[[tool.uv.index]]\nname = 'team'\nurl = 'https://team.example.invalid/a'\n"}
    assert installable("acme", files) is None
    assert installable("acme", files, ["https://me:secret@team.example.invalid/a"]) == "acme"


def replacing_the_default(url):
    """Projects that want `acme-internal` and `six` for their tests, from the index at `url`."""
    names, source = "acme-internal\nsix\n", f"name = 'pypi'\nurl = '{url}'\n"
    group = "[dependency-groups]\ntest = ['acme-internal', 'six']\n"
    poetry = "[tool.poetry.group.test.dependencies]\nacme-internal = '*'\nsix = '*'\n[[tool.poetry.source]]\n"
    return [
        {"requirements-test.txt": f"--index-url {url}\n{names}"},
        {"requirements-test.txt": f"-r base.pip\n{names}", "base.pip": f"--pre -i{url}  # ours\n"},
        {"requirements-test.in": names, "requirements-test.txt": f"--index-url={url}\n{names}"},
        {"tox.ini": f"[testenv]\ndeps =\n  -i {url}\n  acme-internal\n  six\n"},
        {"noxfile.py": f"def tests(s):\n    s.install('-i', '{url}', 'acme-internal', 'six')\n"},
        {"pyproject.toml": f"{group}[[tool.uv.index]]\nurl = '{url}'\ndefault = true\n"},
        {"pyproject.toml": group, "uv.toml": f"index-url = '{url}'\n"},
        {"pyproject.toml": f"{group}[[tool.pdm.source]]\n{source}"},
        {"pyproject.toml": f"{poetry}name = 'team'\nurl = '{url}'\n"},
        {"Pipfile": f"[[source]]\n{source}[dev-packages]\nacme-internal = '*'\nsix = '*'\n"},
        {"Pipfile": f"[[source]]\n{source}[dev-packages]\nacme-internal = {{index = 'pypi'}}\nsix = '*'\n"},
    ]


def asked_for(files, indexes=(), **recipe):
    project = tree(files | {"test_a.py": "import acme_internal\nimport six\ndef test_a(): pass\n"})
    return detect_recipe(project, Recipe(**recipe), indexes).requirements


@pytest.mark.parametrize("files", replacing_the_default(TEAM))
def test_a_project_whose_default_index_we_lack_gets_only_well_known_packages_and_the_recipes(files):
    assert asked_for(files) == asked_for(files, ["https://team.example.invalid:8443/simple"]) == ["six"]
    assert installable("acme_internal", files) is None
    assert asked_for(files, [TEAM]) == asked_for(files, requirements=["acme-internal"]) == ["acme-internal", "six"]


@pytest.mark.parametrize("url", [PYPI_SIMPLE_ENDPOINT, "https://mirrors.example.invalid/pypi/simple"])
def test_the_public_index_or_its_mirror_costs_a_project_nothing(url):
    assert {tuple(asked_for(files)) for files in replacing_the_default(url)} == {("acme-internal", "six")}


def test_no_index_bars_a_list():
    assert asked_for({"requirements.txt": "--no-index\n--find-links wheels\nacme-internal\n"}) == []


def test_an_added_index_or_a_public_lock_bars_nothing():
    poetry = f"[tool.poetry.dependencies]\nacme-internal = '*'\n[[tool.poetry.source]]\nname = 'a'\nurl = '{TEAM}'\n"
    for files in (
        {"requirements.txt": f"--extra-index-url {TEAM}\n# -i {TEAM}\nacme-internal\n"},
        {"pyproject.toml": f"{poetry}priority = 'supplemental'\n"},
        {"pyproject.toml": f"{poetry}[[tool.poetry.source]]\nname = 'PyPI'\n"},
        {"pyproject.toml": poetry, "poetry.lock": "[[package]]\nname = 'acme-internal'\n"},
    ):
        assert asked_for(files) == ["acme-internal"]


@pytest.mark.slow
def test_a_build_takes_no_dependency_of_a_private_index_from_another(tmp_path, index):
    pyproject = f"""
        [project]
        name = "twice"
        version = "1"
        dependencies = ["acme-internal", "six"]
        [tool.setuptools]
        py-modules = ["twice"]
        [[tool.uv.index]]
        url = "{TEAM}"
        default = true
        [build-system]
        requires = ["setuptools"]
    """
    files = {"pyproject.toml": pyproject, "test_internal.py": "import acme_internal\ndef test_internal(): pass\n"}
    home = open_home(tmp_path / "home", build={"extra_index_urls": index})
    mine_into(home, one_fix(tmp_path / "source", files), kinds=["commit"])
    installed = {line.partition("==")[0] for line in only_case(home).environment.lock}
    assert "six" in installed and "acme-internal" not in installed


def test_a_module_is_installed_under_its_packages_name():
    assert installable("yaml", {}) == "pyyaml"
    assert installable("acme", {"docs/requirements.txt": "python-acme\n"}) == "python-acme"


def test_the_name_of_a_file_is_no_package():
    files = {"noxfile.py": "def tests(s):\n    s.install('lost.txt')\n", "requirements.txt": "a.whl\nsix\n"}
    assert detect_recipe(tree(files | {"test_a.py": "def test_a(): pass\n"}), Recipe()).requirements == ["six"]


def test_a_private_node_package_of_the_same_repository_is_linked():
    files = {
        "package.json": json.dumps({"dependencies": {"acme-util": "^1", "ms": "^2"}}),
        "packages/util/package.json": json.dumps({"name": "acme-util", "private": True}),
        "test/a.test.js": "require('node:test')",
    }
    assert detect_recipe(tree(files), Recipe()).node_packages == {"acme-util": "file:packages/util", "ms": "^2"}


@pytest.mark.slow
def test_a_stored_build_that_was_repaired_with_a_stranger_serves_no_new_task(home):
    (stored,) = {case.environment.id: case.environment for case in active_cases(home.store, "default")}.values()
    home.store.add(stored.but(id="0" * 16, repairs=("acme_internal",)))
    orders = Provisioner(home, on_threads, Recipe()).orders(stored.snapshot, stored.version, stored.as_of)
    assert {order.repairs for order in orders} == {()}


def test_the_advice_for_a_missing_module_is_a_line_of_the_recipe():
    assert 'recipe.requirements = ["acme-internal"]' in missing_module_advice(
        "ModuleNotFoundError: No module named 'acme_internal'"
    )
    assert "build.extra_index_urls" in missing_module_advice("No module named 'acme_internal'")


def test_the_advice_for_a_module_of_an_older_python_is_to_choose_that_python():
    assert "recipe.python" in missing_module_advice("No module named 'imp'")


def test_another_error_gets_no_advice():
    assert missing_module_advice("AssertionError") == ""
