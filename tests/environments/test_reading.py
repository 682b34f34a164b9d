"""What is read from a tree without running it."""

import pytest

from swe_flywheel.environments.declarations import declare
from swe_flywheel.environments.layout import is_leftover, is_source, is_test, runnable_tests
from swe_flywheel.environments.runner_options import kept_options
from swe_flywheel.environments.sources import fetch, locate
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.settings import SourceSettings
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
    ],
)
def test_test_dependencies_are_found_wherever_they_are_declared(files):
    assert declare(tree(files | {"test_a.py": "import freezegun"}), []).requirements == ["freezegun"]


def test_import_roots_follow_the_layout_and_pytests_options():
    files = {
        "pytest.ini": "[pytest]\npythonpath = . ./python tests",
        "python/a.py": "",
        "src/b.py": "",
        "tests/c.py": "",
    }
    declared = declare(tree(files), [])
    assert (declared.roots, declared.modules) == (["python", "src", ""], ["a", "b"])


def test_only_what_a_build_depends_on_changes_a_declaration():
    def declared(version, dependency, code):
        project = f"[project]\nname = 'a'\nversion = '{version}'\ndependencies = ['{dependency}']"
        return declare(tree({"pyproject.toml": project, "a.py": code}), [])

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
