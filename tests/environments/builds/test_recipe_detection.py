import pytest

from swe_flywheel.environments.builds.recipe_detection import detect_recipe
from swe_flywheel.environments.roles.import_paths import provided_modules
from swe_flywheel.infra.settings.sections import Recipe
from tests.repositories import tree

PROJECT = {"a.py": "A = 1\n", "test_a.py": "def test_a(): pass\n"}


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[project.optional-dependencies]\ntests = ['freezegun', 'pytest-cov']\ndocs = ['furo']"},
        {"pyproject.toml": "[dependency-groups]\ntest = ['freezegun', {include-group = 'x'}]"},
        {"pyproject.toml": "[tool.poetry.group.dev.dependencies]\nfreezegun = '*'\nfuro = '*'"},
        {"setup.cfg": "[options.extras_require]\ntesting =\n  freezegun\n"},
        {"setup.py": "setup(tests_require=['freezegun'], extras_require={'docs': ['furo']})"},
        {"tox.ini": "[testenv]\ndeps =\n  -r x.txt\n  pytest>=3.0\n  freezegun\n"},
        {"requirements/tests.txt": b"\xef\xbb\xbffreezegun==0.1  # old\r\n\r\n-e .\r\n"},
        {"requirements-dev.txt": "furo\nfreezegun\n"},
        {"noxfile.py": "@nox.session\ndef tests(session):\n    session.install('-e', '.', 'freezegun')\n"},
        {"pyproject.toml": "[tool.hatch.envs.test]\ndependencies = ['freezegun']"},
        {"Pipfile": "[dev-packages]\nfreezegun = '*'\nfuro = '*'"},
    ],
)
def test_test_dependencies_are_found_wherever_they_are_declared(files):
    requirements = detect_recipe(tree(files | {"test_a.py": "import freezegun"}), Recipe()).requirements
    assert [line.partition("==")[0] for line in requirements] == ["freezegun"]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "-e .[socks, zstd]\n"},
        {"requirements/test.txt": "--editable='..[socks,zstd]'  # the project\n"},
        {"tox.ini": "[testenv]\ndeps =\n  .[socks]\n  -e .[zstd]\n"},
        {"noxfile.py": "@nox.session\ndef tests(session):\n    session.install('-e', '.[socks,zstd]')\n"},
    ],
)
def test_the_extras_that_a_project_installs_for_its_tests_are_required(files):
    extras = "[project.optional-dependencies]\nsocks = ['socksio']\nzstd = ['zstandard']\ngui = ['pyqt6']"
    recipe = detect_recipe(tree(files | {"pyproject.toml": extras, "test_a.py": ""}), Recipe())
    assert recipe.requirements == ["socksio", "zstandard"]


@pytest.mark.parametrize(("arguments", "projects"), [("", ["", "fast"]), (", ext_modules=mypycify(files)", [""])])
def test_a_subproject_is_installed_only_if_it_needs_no_compiler(arguments, projects):
    files = {
        "pyproject.toml": "[project]\nname = 'shop'\n[project.optional-dependencies]\nc = ['shop-fast']",
        "fast/setup.py": f"setup(name='shop-fast'{arguments})",
        "test_a.py": "",
    }
    assert detect_recipe(tree(files), Recipe()).projects == projects


def test_a_projects_pin_stands_unless_the_recipe_names_the_package():
    files = tree({"requirements-test.txt": "Six==1.12.0\nidna<3\n"})
    assert detect_recipe(files, Recipe(requirements="six>=1.16")).requirements == ["idna<3", "six>=1.16"]


def test_import_roots_follow_the_layout_and_pytests_options():
    files = {
        "pytest.ini": "[pytest]\npythonpath = . ./python tests",
        "python/a.py": "",
        "src/b.py": "",
        "tests/c.py": "",
    }
    roots = detect_recipe(tree(files), Recipe()).roots
    assert (roots, provided_modules(tree(files), roots)) == (["python", "src", ""], ["a", "b"])


def test_only_what_a_build_depends_on_changes_a_declaration():
    def declared(version, dependency, code):
        project = f"[project]\nname = 'a'\nversion = '{version}'\ndependencies = ['{dependency}']"
        return detect_recipe(tree({"pyproject.toml": project, "a.py": code}), Recipe())

    assert declared(1, "six", "A = 1") == declared(2, "six", "A = 2") != declared(1, "idna", "A = 1")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[project]\nname = 'a'\ndependencies = ['pydantic<2']\n[tool.uv]\npackage = false"},
        {"requirements/base.txt": "pydantic<2\n", "requirements/dev.txt": "-r base.txt\nfuro\n"},
    ],
)
def test_an_application_that_is_not_installed_still_gets_its_dependencies(files):
    assert detect_recipe(tree(PROJECT | files), Recipe()).requirements == ["pydantic<2"]


def test_a_front_ends_runner_does_not_displace_pytest():
    files = PROJECT | {"package.json": '{"devDependencies": {"jest": "29"}}'}
    assert detect_recipe(tree(files), Recipe()).runner == "pytest"
    assert detect_recipe(tree(files | {"a.test.js": "", "b.test.js": ""}), Recipe()).runner == "jest"


def requirements_of(files):
    return detect_recipe(tree(PROJECT | files), Recipe()).requirements


@pytest.mark.parametrize(
    ("condition", "installed"),
    [("py3", True), ("py{3,38,39}", True), ("{py3,pypy}", True), ("py38", False), ("py{27,38}", False), ("pg", False)],
)
def test_a_file_that_tox_installs_for_every_python_is_installed(condition, installed):
    files = {"tox.ini": f"[testenv]\ndeps =\n  {condition}: -rtests/lists/all.txt\n", "tests/lists/all.txt": "tblib>1"}
    assert requirements_of(files) == ["tblib>1"] * installed


def test_a_list_of_the_oldest_supported_versions_pins_nothing():
    assert requirements_of({"requirements/tests-min.txt": "six==1.0\npytest==4.0\n"}) == ["six"]


def test_the_lists_of_docs_and_releases_are_not_installed_for_an_optional_import():
    files = {"release/requirements.txt": "scipy==1.7\n", "test_b.py": "def test_b():\n    import scipy\n"}
    assert requirements_of(files) == []


def test_only_an_upper_bound_on_pytest_is_kept():
    assert requirements_of({"requirements-dev.txt": "pytest<8\n", "requirements.txt": "pytest>=3\n"}) == ["pytest<8"]


def test_a_sample_with_its_own_settings_brings_no_plugin():
    sample = {"tests/samples/mocking.py": "def test_it(mocker): pass\n"}
    assert requirements_of(sample) == ["pytest-mock"]
    assert requirements_of(sample | {"tests/samples/pytest.ini": "[pytest]\n"}) == []


@pytest.mark.parametrize(
    ("path", "text", "is_shared"),
    [
        ("setup.py", "modules = ['a', '{}']\nsetup(packages=modules)", True),
        ("setup.py", "setup(ext_modules=['{}'])", False),
        ("setup.cfg", "[options.entry_points]\npytest11 = {}", False),
        ("a/fast.pyx.in", "{}", False),
        ("meson.build", "{}", False),
    ],
)
def test_commits_share_a_build_unless_they_differ_in_what_it_produces(path, text, is_shared):
    first, second = (detect_recipe(tree(PROJECT | {path: text.format(word)}), Recipe()) for word in "bc")
    assert (first == second) == is_shared
