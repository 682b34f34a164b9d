import pytest

from swe_flywheel.environments.guest.rules.paths import is_leftover, is_test
from swe_flywheel.environments.roles.path_kinds import is_source


@pytest.mark.parametrize("path", ["pkg/latest.py", "pkg/contest/a.py", "pkg/testing.py", "pkg/testing/a.py"])
def test_source_that_only_looks_like_a_test(path):
    assert is_source(path) and not is_test(path)


@pytest.mark.parametrize("path", ["tests/data.sql", "pkg/tests/helper.py", "a_test.py", "x/conftest.py", "test.py"])
def test_tests_and_their_files(path):
    assert is_test(path) and not is_source(path)


@pytest.mark.parametrize(
    "path",
    [
        "build/lib/a.py",
        "wheels/a.whl",
        "a-1.0.tar.gz",
        "a.py.orig",
        "x/__pycache__/a.pyc",
        ".env",
        ".env.local",
        ".npmrc",
        "a/.netrc",
    ],
)
def test_build_output_backups_and_logins_are_leftovers(path):
    assert is_leftover(path)


@pytest.mark.parametrize(
    "path", ["build/__init__.py", "src/build/lib.py", "dist/a.py", "tests/data/a.whl", ".env.example"]
)
def test_source_that_only_looks_like_a_leftover(path):
    assert not is_leftover(path)
