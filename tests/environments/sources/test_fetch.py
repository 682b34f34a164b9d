import pytest

from swe_flywheel.environments.sources.fetch import fetch, locate
from swe_flywheel.infra.errors import FlywheelError, InputError
from swe_flywheel.infra.settings.sections import SourceSettings
from tests.helpers import open_home
from tests.repositories import commit, git, tree, write

PROJECT = {"a.py": "A = 1\n", "test_a.py": "def test_a(): pass\n"}


def fetched(tmp_path, location, **settings):
    return fetch(open_home(tmp_path / "home"), locate(SourceSettings(location=str(location), **settings)))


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


def test_a_folder_is_read_without_its_leftovers(tmp_path):
    extras = dict.fromkeys(["build/lib/a.py", "env/pyvenv.cfg", "env/a.py", "__pycache__/a.pyc", "home/x"], "x")
    assert set(fetched(tmp_path, write(tmp_path, PROJECT | extras)).tree) == set(PROJECT)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Two commits to the folder `sub`, which `git archive` would leave out. The first is tagged."""
    root = tmp_path_factory.mktemp("repository")
    files = {f"sub/{path}": data for path, data in PROJECT.items()}
    commit(root, "first", {".gitattributes": "* export-ignore", **files})
    git(root, "tag", "v1")
    commit(root, "second", {"sub/a.py": "A = 2\n"})
    return root


def test_a_repository_is_read_at_its_head_whatever_its_attributes(tmp_path, repository):
    assert fetched(tmp_path, repository).tree["sub/a.py"].data == b"A = 2\n"


def test_a_bare_repository_is_read_at_its_ref_and_subfolder(tmp_path, repository):
    git(tmp_path, "clone", "--bare", str(repository), "bare.git")
    assert fetched(tmp_path, tmp_path / "bare.git", ref="v1", subfolder="./sub/").tree == tree(PROJECT)


def test_an_unknown_ref_is_named(tmp_path, repository):
    with pytest.raises(InputError, match="no branch, tag or commit named 'v9'"):
        fetched(tmp_path, repository, ref="v9")


def test_a_credential_in_a_url_reaches_neither_a_message_nor_the_home(tmp_path):
    with pytest.raises(FlywheelError, match="cannot clone") as caught:
        fetched(tmp_path, f"file://user:hunter2@localhost{tmp_path}/missing.git")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())
    assert "hunter2" not in str(caught.value) and b"hunter2" not in stored


def test_a_release_needs_a_version(tmp_path):
    with pytest.raises(InputError, match="NAME==VERSION"):
        fetched(tmp_path, "pypi:six")


@pytest.mark.slow
def test_a_release_that_the_index_lacks_is_named(tmp_path):
    with pytest.raises(InputError, match=r"has no six==0\.0\.0\.1"):
        fetched(tmp_path, "pypi:six==0.0.0.1")
