import pytest

from swe_flywheel.environments.guest.rules.paths import is_leftover, is_test
from swe_flywheel.environments.roles.path_kinds import is_changelog, is_news_fragment, is_source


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


@pytest.mark.parametrize(
    ("path", "is_release_notes"),
    [
        ("CHANGES.rst", True),
        ("docs/about/release-notes.md", True),
        ("docs/versions.rst", True),
        ("docs/releases/5.2.txt", True),
        ("docs/source/whatsnew/v0.16.0.rst", True),
        ("doc/whatsnew/fragments/8147.bugfix", True),
        ("docs/_newsfragments/26.bugfix.rst", True),
        ("src/pkg/newsfragments/26.feature", True),
        ("shop/news/404.html", False),
        ("shop/releases/stable.txt", False),
        ("shop/news/fragments/404.html", False),
        ("docs/api/history.rst", False),
        ("docs/dev/release/process.md", False),
    ],
)
def test_release_notes_are_found_where_projects_keep_them(path, is_release_notes):
    assert (is_changelog(path) or is_news_fragment(path)) == is_release_notes
