"""What is read from a tree without running it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.files.config_files import kept_options
from swe_flywheel.environments.requirements.declared import poetry_specifier
from swe_flywheel.environments.requirements.python_version import choose_python
from swe_flywheel.environments.roles.path_kinds import is_leftover, is_source, is_test, provided_modules, runnable_tests
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.environments.sources.mining_log import latest_visits, record_visit
from swe_flywheel.infra.clients.package_index import index_urls
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.settings.schema import BuildSettings, Recipe, SourceSettings
from tests.helpers import open_home
from tests.repositories import commit, git, tree, write

PROJECT = {"a.py": "A = 1\n", "test_a.py": "def test_a(): pass\n"}


def fetched(tmp_path, location, **settings):
    return fetch(open_home(tmp_path / "home"), locate(SourceSettings(location=str(location), **settings)))


@pytest.mark.parametrize("path", ["pkg/latest.py", "pkg/contest/a.py", "pkg/testing.py", "pkg/testing/a.py"])
def test_source_that_only_looks_like_a_test(path):
    assert is_source(path) and not is_test(path)


@pytest.mark.parametrize("path", ["tests/data.sql", "pkg/tests/helper.py", "a_test.py", "x/conftest.py", "test.py"])
def test_tests_and_their_files(path):
    assert is_test(path) and not is_source(path)


def test_leftovers_are_told_from_source():
    assert all(
        map(is_leftover, ["build/lib/a.py", "wheels/a.whl", "a-1.0.tar.gz", "a.py.orig", "x/__pycache__/a.pyc", ".env"])
    )
    assert not any(map(is_leftover, ["build/__init__.py", "src/build/lib.py", "dist/a.py", "tests/data/a.whl"]))


def test_pytest_is_given_the_configured_tests_and_only_options_that_matter():
    options = "[pytest]\ntestpaths = tests\naddopts = -x --cov=a -m 'not slow' --import-mode=importlib -n 4\n"
    files = tree({"tox.ini": options, **dict.fromkeys(["tests/test_a.py", "tests/util.py", "other/test_b.py"], "")})
    assert runnable_tests(files) == ["tests/test_a.py"]
    assert runnable_tests(tree({"tests/test_a.py": "", "scripts/test_b.py": ""})) == ["tests/test_a.py"]
    assert kept_options(files) == ["-m", "not slow", "--import-mode=importlib"]


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[project.optional-dependencies]\ntests = ['freezegun', 'pytest-cov']\ndocs = ['furo']"},
        {"pyproject.toml": "[dependency-groups]\ntest = ['freezegun', {include-group = 'x'}]"},
        {"pyproject.toml": "[tool.poetry.group.dev.dependencies]\nfreezegun = '*'\nfuro = '*'"},
        {"setup.cfg": "[options.extras_require]\ntesting =\n  freezegun\n"},
        {"setup.py": "setup(tests_require=['freezegun'], extras_require={'docs': ['furo']})"},
        {"tox.ini": "[testenv]\ndeps =\n  -r x.txt\n  pytest==3.0\n  freezegun\n"},
        {"requirements/tests.txt": b"\xef\xbb\xbffreezegun==0.1  # old\r\n\r\n-e .\r\n"},
        {"requirements-dev.txt": "furo\nfreezegun\n"},
        {"noxfile.py": "@nox.session\ndef tests(session):\n    session.install('-e', '.', 'freezegun')\n"},
        {"pyproject.toml": "[tool.hatch.envs.test]\ndependencies = ['freezegun']"},
        {"Pipfile": "[dev-packages]\nfreezegun = '*'\nfuro = '*'"},
    ],
)
def test_test_dependencies_are_found_wherever_they_are_declared(files):
    found = declare(tree(files | {"test_a.py": "import freezegun"}), Recipe()).requirements
    assert [line.partition("==")[0] for line in found] == ["freezegun"]


def test_a_projects_pin_stands_unless_the_recipe_names_the_package():
    files = tree({"requirements-test.txt": "Six==1.12.0\nidna<3\n"})
    assert declare(files, Recipe(requirements="six>=1.16")).requirements == ["idna<3", "six>=1.16"]


@given(st.sampled_from("^~"), *[st.tuples(*[st.integers(0, 2)] * 3)] * 2)
def test_poetrys_carets_and_tildes_allow_what_poetry_does(sign, least, version):
    fixed = 2 if sign == "~" else next((place + 1 for place, number in enumerate(least) if number), 3)
    allowed = SpecifierSet(poetry_specifier(sign + ".".join(map(str, least))))
    assert (".".join(map(str, version)) in allowed) == (version >= least and version[:fixed] == least[:fixed])


@pytest.mark.parametrize(
    ("files", "date", "chosen"),
    [
        ({}, "2025-01-01", "3.11"),
        ({}, "2022-06-01", "3.10"),
        ({}, "2015-01-01", "3.9"),
        ({"pyproject.toml": "[project]\nrequires-python = '>=3.12'"}, "2025-06-01", "3.13"),
        ({"setup.py": "setup(python_requires='>=3.5,<3.9')"}, "2025-01-01", "3.8"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '~3.10'"}, "", "3.10"),
    ],
)
def test_the_interpreter_is_one_that_the_commit_supports(files, date, chosen):
    assert choose_python(tree(files), date, "3.11", [f"3.{minor}" for minor in range(8, 14)])[0] == chosen


@pytest.mark.parametrize(
    ("files", "licence"),
    [
        ({"pyproject.toml": "[project]\nlicense = {text = 'BSD-3-Clause'}"}, "BSD-3-Clause"),
        ({"package.json": '{\n"license": "ISC",\n}'}, "ISC"),
        ({"LICENSE.txt": b"Permission is hereby\r\ngranted, free of charge"}, "MIT"),
        ({"COPYING": "Ours."}, "see COPYING"),
        ({}, "proprietary"),
    ],
)
def test_the_licence_is_recorded(tmp_path, files, licence):
    assert fetched(tmp_path, write(tmp_path / "source", PROJECT | files)).license == licence


def test_import_roots_follow_the_layout_and_pytests_options():
    files = {
        "pytest.ini": "[pytest]\npythonpath = . ./python tests",
        "python/a.py": "",
        "src/b.py": "",
        "tests/c.py": "",
    }
    roots = declare(tree(files), Recipe()).roots
    assert (roots, provided_modules(tree(files), roots)) == (["python", "src", ""], ["a", "b"])


def test_only_what_a_build_depends_on_changes_a_declaration():
    def declared(version, dependency, code):
        project = f"[project]\nname = 'a'\nversion = '{version}'\ndependencies = ['{dependency}']"
        return declare(tree({"pyproject.toml": project, "a.py": code}), Recipe())

    assert declared(1, "six", "A = 1") == declared(2, "six", "A = 2") != declared(1, "idna", "A = 1")


def test_a_folder_is_read_without_its_leftovers(tmp_path):
    extras = dict.fromkeys(["build/lib/a.py", "env/pyvenv.cfg", "env/a.py", "__pycache__/a.pyc", "home/x"], "x")
    assert set(fetched(tmp_path, write(tmp_path, PROJECT | extras)).tree) == set(PROJECT)


def test_a_repository_is_read_at_its_ref_and_subfolder_whatever_its_attributes(tmp_path):
    root = tmp_path / "repository"
    commit(root, "first", {".gitattributes": "* export-ignore", **{f"sub/{k}": v for k, v in PROJECT.items()}})
    git(root, "tag", "v1")
    commit(root, "second", {"sub/a.py": "A = 2\n"})
    git(tmp_path, "clone", "--bare", str(root), "bare.git")
    assert fetched(tmp_path, tmp_path / "bare.git", ref="v1", subfolder="./sub/").tree == tree(PROJECT)
    assert fetched(tmp_path, root).tree["sub/a.py"].data == b"A = 2\n"
    with pytest.raises(InputError, match="no branch, tag or commit named 'v9'"):
        fetched(tmp_path, root, ref="v9")


def test_a_credential_in_a_url_reaches_neither_a_message_nor_the_home(tmp_path):
    with pytest.raises(FlywheelError, match="cannot clone") as caught:
        fetched(tmp_path, f"file://user:hunter2@localhost{tmp_path}/missing.git")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())
    assert "hunter2" not in str(caught.value) and b"hunter2" not in stored


@pytest.mark.parametrize(
    ("location", "message"), [("pypi:six", "NAME==VERSION"), ("pypi:six==0.0.0.1", "has no six==0.0.0.1")]
)
def test_a_wrong_release_is_named(tmp_path, location, message):
    with pytest.raises(InputError, match=message):
        fetched(tmp_path, location)


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[project]\nname = 'a'\ndependencies = ['pydantic<2']\n[tool.uv]\npackage = false"},
        {"requirements/base.txt": "pydantic<2\n", "requirements/dev.txt": "-r base.txt\nfuro\n"},
    ],
)
def test_an_application_that_is_not_installed_still_gets_its_dependencies(files):
    assert declare(tree(PROJECT | files), Recipe()).requirements == ["pydantic<2"]


def test_a_front_ends_runner_does_not_displace_pytest():
    files = PROJECT | {"package.json": '{"devDependencies": {"jest": "29"}}'}
    assert declare(tree(files), Recipe()).runner == "pytest"
    assert declare(tree(files | {"a.test.js": "", "b.test.js": ""}), Recipe()).runner == "jest"


@pytest.mark.parametrize(
    "line", ["ci/run.py", "A=1 python -u ci/run.py", "cc m.c && python3 -m ci.run", "sh -c ./ci/run.py"]
)
def test_a_script_that_the_recipe_runs_belongs_to_the_verifier(line):
    roles = Roles(declare({}, Recipe(test=line, junit="a.xml")))
    assert roles.owns("ci/run.py") and not roles.owns("m.c")


def test_a_visit_keeps_a_sources_settings_but_for_its_logins(tmp_path):
    variables = {"A": "redis://localhost:6379", "B": "a@b.c", "C": "https://me:hunter2@host.invalid"}
    location = locate(SourceSettings(location="ssh://git@host.invalid/a.git", recipe={"variables": variables}))
    record_visit(store := open_home(tmp_path).store, location, {}, None, None, None)
    kept = {"variables": variables | {"C": "https://host.invalid"}}
    assert latest_visits(store)[location.id].settings == {"location": location.address, "recipe": kept}


def test_a_secret_is_refused_where_it_would_be_kept():
    with pytest.raises(ValueError, match="may hold no login"):
        Recipe(install="pip install -i https://ci:hunter2@host.invalid .")
    with pytest.raises(InputError, match="only before the @"):
        index_urls(BuildSettings(index_url="https://host.invalid/${TOKEN}/simple"))
    assert all(map(is_leftover, [".env.local", ".npmrc", "a/.netrc"])) and not is_leftover(".env.example")
