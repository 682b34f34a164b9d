"""No package is installed only because it has a name that the project uses."""

import http.server
import json
import zipfile

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.environments.guest.build.node import private_registries
from swe_flywheel.environments.requirements.missing_modules import missing_module_advice, requirements_for_modules
from swe_flywheel.environments.requirements.package_names import lacking_indexes
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.sections import Recipe
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import mine_into, only_case, open_home
from tests.repositories import TWICE, one_fix, tree, write
from tests.servers import serving

STRANGERS = ("acme_internal", "acme_forked", "acme_sibling", "acme_optional")
NEEDS = {"pretend": "acme-optional", "acme_client": "acme-forked"}
"""What a well-known package and a private one depend on."""
TEAM = "https://team.example.invalid/simple"
BUILD = "[build-system]\nrequires = ['setuptools']\n"


@pytest.fixture
def asked():
    """The names that `index` has been asked for."""
    return set()


@pytest.fixture
def index(tmp_path, asked):
    """An index on which a stranger has published each of `STRANGERS`, beside the packages of `NEEDS`."""
    for module in (*STRANGERS, *NEEDS):
        name, wheel = module.replace("_", "-"), f"{module}-1.0-py3-none-any.whl"
        page = write(tmp_path / "index" / name, {"index.html": f"<a href='{wheel}'>{wheel}</a>"})
        with zipfile.ZipFile(page / wheel, "w") as archive:
            archive.writestr(f"{module}.py", "")
            about = f"{module}-1.0.dist-info"
            needs = f"Requires-Dist: {NEEDS[module]}\n" if module in NEEDS else ""
            archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}")
            archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{about}/RECORD", "")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "index")

        def do_GET(self):
            asked.add(self.path.split("/")[1])
            super().do_GET()

    with serving(Handler) as host:
        yield f"http://{host}/"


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


def adding(url):
    """Projects that want `acme-internal` and `six` for their tests, and search `url` as well as the public index."""
    listed = {"requirements-test.txt": "acme-internal\nsix\n"}
    source = f"name = 'team'\nurl = '{url}'\n"
    return [
        listed | files
        for files in (
            {"requirements.txt": f"--extra-index-url {url}\n"},
            {"requirements.in": "", "requirements.txt": f"--extra-index-url={url}\n"},
            {"requirements/base.txt": f"-f {url}\n"},
            {"pyproject.toml": f"[[tool.poetry.source]]\n{source}priority = 'supplemental'\n"},
            {"pyproject.toml": f"[[tool.poetry.source]]\n{source}[[tool.poetry.source]]\nname = 'PyPI'\n"},
            {"pyproject.toml": f"[[tool.uv.index]]\n{source}"},
            {"pyproject.toml": f"[tool.uv.pip]\nextra-index-url = ['{url}']\n"},
            {"pyproject.toml": f"[[tool.pdm.source]]\n{source}"},
            {"uv.toml": f"[[index]]\n{source}"},
            {"uv.lock": f"[[package]]\nname = 'other'\nsource = {{registry = '{url}'}}\n"},
            {"Pipfile": f"[[source]]\nname = 'pypi'\nurl = '{PYPI_SIMPLE_ENDPOINT}'\n[[source]]\n{source}"},
            {"pip.conf": f"[global]\nextra-index-url =\n  {url}\n"},
            {"tox.ini": f"[testenv]\nsetenv =\n  PIP_EXTRA_INDEX_URL = {url}\n"},
            {".gitlab-ci.yml": f"variables:\n  UV_INDEX: '{url}'\n"},
            {"Dockerfile": f"RUN pip install \\\n  --extra-index-url {url} .\n"},
        )
    ]


@pytest.mark.parametrize("files", adding(TEAM))
def test_an_added_private_index_bars_the_same_names_until_it_is_configured(files):
    assert asked_for(files) == asked_for(files, ["https://team.example.invalid/other-team/simple"]) == ["six"]
    assert installable("acme_internal", files) is None
    assert asked_for(files, ["https://me:secret@team.example.invalid:443/simple/"]) == ["acme-internal", "six"]


@pytest.mark.parametrize(
    "url",
    [
        "https://download.pytorch.org/whl/cpu",
        "https://pypi.anaconda.org/scientific-python-nightly-wheels/simple",
        "https://pypi.anaconda.org/some-project/simple",
        "https://test.pypi.org/simple/",
    ],
)
def test_an_added_public_index_bars_nothing(url):
    assert {tuple(asked_for(files)) for files in adding(url)} == {("acme-internal", "six")}


@pytest.mark.parametrize(
    ("line", "is_installed"),
    [
        ("devdeps: git+https://git.example.invalid/a#egg=acme-internal", True),
        ("devdeps: -i https://pypi.anaconda.org/scipy-wheels-nightly/simple", True),
        ("py{39,310}: git+https://git.example.invalid/a#egg=acme-internal", False),
        (f"ours: --extra-index-url={TEAM}", False),
    ],
)
def test_a_package_that_only_a_variant_of_tox_takes_from_a_public_place_still_comes_from_the_index(line, is_installed):
    assert (
        "acme-internal" in asked_for({"tox.ini": f"[testenv]\ndeps =\n  acme-internal\n  {line}\n"})
    ) == is_installed


def test_what_only_another_public_index_has_is_not_asked_of_ours():
    assert asked_for({"requirements.txt": "-i https://download.pytorch.org/whl/cpu\nacme-internal\nsix\n"}) == ["six"]


def test_an_index_in_a_secret_counts_as_configured_once_any_private_one_is():
    step = "- run: pip install --extra-index-url ${{ secrets.INDEX }} .\n"
    files = {"requirements.txt": "acme-internal\n", ".github/workflows/ci.yml": step}
    assert asked_for(files, [PYPI_SIMPLE_ENDPOINT]) == []
    assert asked_for(files, [TEAM, PYPI_SIMPLE_ENDPOINT]) == ["acme-internal"]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements-dev.txt": f"# -i {TEAM}\nsix  # --extra-index-url {TEAM}\n"},
        {"pyproject.toml": f"[[tool.uv.index]]\nname = 'team'\nurl = '{TEAM}'\nexplicit = true\n"},
        {"Makefile": f"all:\n\tpip install --no-index -f dist twice\n\ttwine upload --repository-url {TEAM}\n"},
        {"pip.conf": f"index-url = {TEAM}\n", "poetry.lock": "[[package]]\nname = 'acme-internal'\n"},
    ],
)
def test_an_index_that_is_not_searched_or_a_public_lock_bars_nothing(files):
    assert "acme-internal" in asked_for(files | {"requirements.txt": "acme-internal\n"})


def built_without_the_teams_index(tmp_path, index, setup, **recipe):
    """Build a project that adds `TEAM` to its indexes. Its `setup.py` ends with the arguments in `setup`."""
    files = TWICE | {
        "setup.py": f"import setuptools\nsetuptools.setup(name='twice', version='1', py_modules=['twice'], {setup})\n",
        "requirements.txt": f"--extra-index-url {TEAM}\n",
    }
    home = open_home(tmp_path / "home", build={"extra_index_urls": index})
    provisioner = Provisioner(home, on_threads, Recipe(**recipe))
    return provisioner.provide(provisioner.orders(store_tree(home.blobs, tree(files)), None, ""))[0]


@pytest.mark.slow
def test_without_its_private_index_a_project_gets_public_packages_and_what_those_need(tmp_path, index, asked):
    computed = "install_requires='acme-internal pretend'.split()"
    environment = built_without_the_teams_index(tmp_path, index, computed, requirements="acme-client")
    installed = {line.partition("==")[0] for line in environment.lock}
    assert {"pretend", "acme-optional", "pytest"} <= installed
    assert "acme-client" in asked and asked.isdisjoint({"acme-internal", "acme-forked"})


@pytest.mark.slow
def test_a_public_package_keeps_its_dependencies_beside_one_that_the_recipe_names(tmp_path, index):
    needs = "install_requires=['pretend', 'acme-forked']"
    environment = built_without_the_teams_index(tmp_path, index, needs, requirements="acme-forked")
    assert {"pretend==1.0", "acme-optional==1.0", "acme-forked==1.0"} <= set(environment.lock)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "recipe"),
    [("setup_requires=['acme-internal']", {}), ("install_requires=['acme-internal']", {"install": "pip install ."})],
)
def test_a_build_that_needs_a_private_name_asks_no_index_and_says_what_to_configure(
    tmp_path, index, asked, setup, recipe
):
    failure = built_without_the_teams_index(tmp_path, index, setup, **recipe)
    assert "asked of no index: acme-internal" in failure.cause and "build.extra_index_urls" in failure.cause
    assert "acme-internal" not in asked


def test_a_build_tool_from_an_explicit_index_counts_as_private():
    pyproject = f"""
        build-system.requires = ["acme-tool"]
        tool.uv.sources.acme-tool = {{index = "team"}}
        tool.uv.index = [{{name = "team", url = "{TEAM}", explicit = true}}]
    """
    assert lacking_indexes(tree({"pyproject.toml": pyproject}), [""]) == ["the source of acme-tool"]
    assert lacking_indexes(tree({"pyproject.toml": pyproject}), [""], [TEAM]) == []


def test_the_user_is_told_once_which_index_to_configure_and_what_is_left_out(tmp_path, capsys):
    home = open_home(tmp_path / "home")
    provisioner = Provisioner(home, on_threads, Recipe())
    files = TWICE | {"requirements.txt": "--extra-index-url https://me:secret@team.example.invalid/simple\nacme\nsix\n"}
    for date in ("2021-01-01", "2024-01-01"):
        provisioner.orders(store_tree(home.blobs, tree(files)), None, date)
    printed = "".join(capsys.readouterr())
    assert printed.count(TEAM) == 1 and "leaves out acme." in printed and "build.extra_index_urls" in printed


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


@pytest.mark.parametrize(
    "settings",
    [
        "registry={}\n",
        "@acme:registry = {}\n",
        'registry "{}"\n',
        'npmRegistryServer: "{}"\n',
        "npmScopes:\n  acme:\n    npmAlwaysAuth: true\n    npmRegistryServer: {}\n",
    ],
)
def test_a_private_node_registry_is_noticed_unless_it_is_ours(settings):
    ours = "https://other.example.invalid/"
    assert private_registries(settings.format(TEAM), ["@acme/util"], ours) == ["team.example.invalid"]
    assert private_registries(settings.format(ours), ["@acme/util"], ours) == []


def test_a_node_registry_for_a_scope_that_nothing_needs_is_ignored():
    assert private_registries(f"@acme:registry={TEAM}\n", ["ms"], "") == []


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
