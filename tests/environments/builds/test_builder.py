"""Repositories that have to build with no help. Each has one commit that should become a task."""

import shutil

import pytest

from swe_flywheel.environments.builds.builder import build, installed_folder
from swe_flywheel.environments.builds.provisioning import Provisioner
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.files.trees import load_tree, store_tree
from swe_flywheel.environments.records import BuildOrder, Environment, Rejection
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.sandbox.protocol import Command
from swe_flywheel.infra.settings.sections import Recipe, SourceSettings
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, needs, only_case, open_home, patch_of, verdicts
from tests.repositories import TEST_FIVE, TEST_TWICE, TWICE, TWICE_FIX, commit, one_fix, tree

pytestmark = pytest.mark.slow
SETUP = "import setuptools\nsetuptools.setup(name='twice', version='1', py_modules=['twice'], {})\n"
EXTENSION = """
    #include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, NULL};
    PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""


@pytest.fixture
def home(tmp_path):
    return open_home(tmp_path / "home")


def admitted(home, source, **options):
    mine_into(home, source, kinds=["commit"], **options)
    assert [rejection.model_dump() for rejection in home.store.find(Rejection)] == []
    case = only_case(home)
    assert verdicts(home, case) == ("pass", "fail")
    return case


def test_dependencies_and_build_tools_are_locked_as_of_the_commits_day(home, tmp_path):
    files = {"setup.py": SETUP.format("install_requires=['six', 'idna']")}
    header = "import idna\nassert idna.__version__ == '2.8'\n"
    environment = admitted(home, one_fix(tmp_path / "source", files, header, date="2019-06-01")).environment
    assert {"idna==2.8", "six==1.12.0"} <= set(environment.lock)
    assert any(line.startswith("setuptools==65.") for line in environment.build_lock)


def test_a_version_from_git_is_supplied_and_its_generated_file_kept(home, tmp_path):
    pyproject = """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        [project]
        name = "twice"
        dynamic = ["version"]
        [tool.setuptools]
        py-modules = ["twice"]
        [tool.setuptools_scm]
        version_file = "twice_version.py"
    """
    header = (
        "import importlib.metadata as m, twice_version\nassert m.version('twice') == twice_version.version == '4.2.0'\n"
    )
    admitted(home, one_fix(tmp_path / "source", {"pyproject.toml": pyproject}, header))


@pytest.mark.parametrize("backend", ["native", pytest.param("docker", marks=pytest.mark.docker)])
def test_a_release_that_asks_git_for_its_files_builds(tmp_path, request, backend):
    image = {"image": request.getfixturevalue("docker_sandbox").image} if backend == "docker" else {}
    home = open_home(tmp_path / "home", sandbox={"backend": backend, **image})
    release = fetch(home, locate(SourceSettings(location="pypi:cachetools==8.0.5")))
    order = BuildOrder(recipe=release.recipe, snapshot=store_tree(home.blobs, release.tree), version=release.version)
    environment = build(home, order)
    code = "import cachetools; print(cachetools.__version__)"
    files = {f"/work/{path}": file for path, file in release.tree.items()}
    shown = {"/env": installed_folder(home, environment)}
    command = Command(["/env/bin/python", "-c", code], home.limits(20, 60), files, read_only=shown)
    assert home.sandbox.run(command).output == b"8.0.5\n"


@needs("cc")
def test_a_compiled_extension_is_built_once_and_reaches_every_run(home, tmp_path):
    files = {"setup.py": SETUP.format("ext_modules=[setuptools.Extension('fast', ['fast.c'])]"), "fast.c": EXTENSION}
    admitted(home, one_fix(tmp_path / "source", files, "import fast\n"))


def test_a_missing_module_is_installed_and_the_tests_run_again(home, tmp_path):
    environment = admitted(home, one_fix(tmp_path / "source", header="import dateutil\nimport idna\n")).environment
    assert environment.repairs == ("dateutil", "idna")


def test_subprojects_with_src_layouts_and_unittest_suites_give_a_task(home, tmp_path):
    def project(name, needs):
        return f"[tool.poetry]\nname = '{name}'\nversion = '1'\n[tool.poetry.dependencies]\n{needs}\n" + (
            "[build-system]\nrequires = ['poetry-core']\nbuild-backend = 'poetry.core.masonry.api'\n"
        )

    suite = "import unittest, twice\nclass Checks(unittest.TestCase):\n    def test_{0}(self):\n"
    suite += "        self.assertEqual(twice.twice({0}), 2 * {0})\n"
    files = {
        "libs/base/pyproject.toml": project("base", "six = '^1.15'"),
        "libs/base/src/base/__init__.py": "import six\n",
        "libs/base/tests/checks.py": suite.format(0).replace("twice.twice(0)", "0"),
        "libs/twice/pyproject.toml": project("twice", "base = {path = '../base'}"),
        "libs/twice/src/twice/__init__.py": "import base\n" + TWICE["twice.py"],
        "libs/twice/tests/checks.py": suite.format(2),
    }
    commit(source := tmp_path / "source", "Begin", files)
    fix = {"libs/twice/src/twice/__init__.py": "import base\n" + TWICE_FIX["twice.py"]}
    commit(source, "Double every number", fix | {"libs/twice/tests/checks.py": suite.format(5)})
    case = admitted(home, source)
    assert case.verifier.fail_to_pass == ["libs/twice/tests/checks.py::Checks::test_5"]
    assert case.pass_to_pass(home) == ["libs/base/tests/checks.py::Checks::test_0"]


def test_a_commit_runs_on_an_interpreter_that_it_supports(home, tmp_path):
    oldest = min(home.sandbox.versions(), key=lambda version: int(version[2:]))
    if oldest == home.sandbox.version:
        pytest.skip("this machine has no older Python")
    files = {"setup.py": SETUP.format(f"python_requires='=={oldest}.*'")}
    header = f"import sys\nassert sys.version.startswith('{oldest}.')\n"
    assert admitted(home, one_fix(tmp_path / "source", files, header)).environment.recipe.python == oldest


def test_an_install_command_that_copies_the_project_leaves_no_copy(home, tmp_path):
    source = one_fix(tmp_path / "source", {"setup.py": SETUP.format("")})
    admitted(home, source, recipe={"install": "pip install ."})
    assert not list((home.path / "builds").rglob("twice.py"))


def test_tests_that_import_a_copy_from_elsewhere_give_no_task(home, tmp_path):
    source = one_fix(tmp_path / "source", header="import sys\nsys.path.insert(0, '/env/copy')\n")
    mined = mine_into(home, source, kinds=["commit"], recipe={"install": "mkdir /env/copy && cp twice.py /env/copy"})
    assert mined.rejected == {"the tests import an installed copy": 1}


def test_a_fix_in_a_latin_1_file_with_a_quoted_name_gives_a_task(home, tmp_path):
    module, test = b"# coding: latin-1\nNAME = 'caf\xe9'\n%s", TEST_TWICE.replace("from twice", "from café")
    test += "    import os\n    os.write(1, b'\\xe9')\n"
    commit(source := tmp_path / "source", "Begin", {"café.py": module % TWICE["twice.py"].encode(), "test_a.py": test})
    commit(source, "Double", {"café.py": module % TWICE_FIX["twice.py"].encode(), "test_a.py": test + TEST_FIVE})
    assert admitted(home, source).task.focus == "café.py::twice"


def test_bytecode_of_another_variant_never_runs(home, tmp_path):
    recipe = {"install": "python -m compileall -q --invalidation-mode unchecked-hash twice.py"}
    case = admitted(home, one_fix(tmp_path / "source"), recipe=recipe)
    same_size = patch_of(starting_tree(home, case.task), {"twice.py": ("+", "-")})
    assert Grader(home, case).grade(same_size).verdict == "fail"


def test_an_environment_that_is_built_again_is_checked_against_gold(home, tmp_path, monkeypatch):
    case = admitted(home, one_fix(tmp_path / "source", header="import idna\n"), recipe={"requirements": "idna"})
    shutil.rmtree(home.path / "builds")
    assert verdicts(home, case) == ("pass", "fail") and home.store.count(Environment) == 1
    # As if the index had come to serve something else under a locked name.
    shutil.rmtree(home.path / "builds")
    drifted = case.environment.but(lock=[line for line in case.environment.lock if "idna" not in line])
    verdict = Grader(home, case.but(environment=drifted)).grade(home.blobs.get(case.task.gold_patch))
    assert verdict.verdict == "error" and "gold fails here too" in verdict.reasons[0]


def test_an_application_that_is_no_package_and_requires_a_coverage_plugin_builds(home, tmp_path):
    pyproject = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['idna<3']\n"
    pyproject += "[tool.pytest.ini_options]\nrequired_plugins = ['pytest-cov']\n"
    files = {"pyproject.toml": pyproject, "api/__init__.py": "import idna\n", "core/__init__.py": ""}
    assert "idna==2.10" in admitted(home, one_fix(tmp_path / "source", files, "import api\n")).environment.lock


def test_tests_that_use_a_terminal_or_ask_for_endless_examples_are_required(home, tmp_path):
    header = """import os, hypothesis, hypothesis.strategies
@hypothesis.settings(max_examples=10**9, deadline=1)
@hypothesis.given(hypothesis.strategies.integers())
def test_property(n):
    sum(range(10**5))
def test_terminal():
    assert os.isatty(os.openpty()[1])
"""
    case = admitted(home, one_fix(tmp_path / "source", header=header), recipe={"requirements": "hypothesis"})
    assert len(case.pass_to_pass(home)) == 3


def test_a_test_that_never_ends_with_gold_is_left_out(tmp_path):
    home = open_home(tmp_path / "home", sandbox={"backend": "native", "suite_seconds": 20})
    case = admitted(home, one_fix(tmp_path / "source", header="def test_endless():\n    while True: pass\n"))
    assert case.verifier.baseline.too_slow == ("test_twice.py::test_endless",)


def built(home, files, date="", version=None):
    provisioner = Provisioner(home, on_threads, Recipe())
    (environment,) = provisioner.provide(provisioner.orders(store_tree(home.blobs, tree(files)), version, date)[:1])
    return environment


def test_a_dependency_that_came_later_or_never_leaves_the_others_at_the_commits_date(home):
    setup = SETUP.format("install_requires=['idna', 'tomli'], tests_require=['six', 'six<0', 'six==1.16.0']")
    lock = built(home, TWICE | {"setup.py": setup}, "2019-06-01").lock
    assert {"idna==2.8", "six==1.16.0"} <= set(lock)
    assert {"tomli", "setuptools"} <= {line.partition("==")[0] for line in lock}


def test_no_other_pytest_is_installed_when_it_is_the_project(home):
    files = {"setup.py": SETUP.format("").replace("twice", "pytest"), "pytest.py": "", "test_a.py": "import pytest"}
    assert built(home, files).lock == []


@needs("cc")
def test_an_extension_that_meson_builds_ends_up_in_the_tree(home):
    meson = """
        project('twice', 'c')
        python = import('python').find_installation(pure: false)
        python.extension_module('fast', 'twice/fast.c', subdir: 'twice', install: true)
        python.install_sources('twice/__init__.py', subdir: 'twice')
    """
    pyproject = "project = {name = 'twice', version = '1'}\n"
    pyproject += "build-system = {requires = ['meson-python'], build-backend = 'mesonpy'}\n"
    files = {"pyproject.toml": pyproject, "meson.build": meson, "twice/__init__.py": "", "twice/fast.c": EXTENSION}
    environment = built(home, files)
    (product,) = load_tree(home.blobs, environment.products)
    assert product.startswith("twice/fast.") and product.endswith(".so")
    assert not [name for name in environment.installed if "twice" in name]
