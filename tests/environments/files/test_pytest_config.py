import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.files.pytest_config import safe_pytest_options, split_arguments
from tests.environments.projects import BASE
from tests.repositories import tree


def test_pytest_is_given_only_the_options_that_matter():
    options = "[pytest]\ntestpaths = tests\naddopts = -x --cov=a -m 'not slow' --import-mode=importlib -n 4\n"
    assert safe_pytest_options(tree({"tox.ini": options})) == ["-m", "not slow", "--import-mode=importlib"]


@pytest.mark.parametrize(
    ("addopts", "kept"),
    [
        ("--ds site.settings -o xfail_strict=true -W error", "--ds site.settings -o xfail_strict=true -W error"),
        ("-pmine -p xdist -p no:warnings -p django", "-pmine -p no:warnings -p django"),
        ("-vv -ra --cov pkg --cov-report=xml --strict-markers --maxfail 2 --timeout=5 --snapshot-update", ""),
        ("--doctest-modules pkg --ignore tests/slow", "--doctest-modules --ignore tests/slow"),
    ],
)
def test_options_are_kept_unless_they_do_harm(addopts, kept):
    files = tree(BASE | {"pytest.ini": f"[pytest]\naddopts = {addopts}\n"})
    assert safe_pytest_options(files, {"mine", "pytest_django"}) == kept.split()


@given(st.lists(st.sampled_from(["-k", "-x", "--ds", "--a=b", "pkg", "tests", "x y", "", "-", "--", "."])))
def test_splitting_arguments_keeps_every_option_and_invents_no_path(words):
    options, paths = split_arguments(words, tree(BASE))
    assert [option[0] for option in options] == [word for word in words if word.startswith("-") and word != "--"]
    assert set(paths) <= {".", "pkg", "tests"}
