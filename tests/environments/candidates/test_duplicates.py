import pytest

from swe_flywheel.environments.candidates.duplicates import DuplicateIndex
from swe_flywheel.environments.records import Task


def commit_task(name, lines):
    return Task.model_construct(id=name, fingerprint=name, kind="commit", focus="a.py::f", lines=tuple(lines))


@pytest.mark.parametrize(
    ("lines", "targets", "original"),
    [("abcxyz", ["test_a"], "first"), ("abcxyz", ["test_b"], None), ("xyz", ["test_a"], None), ("abcd", [], "first")],
)
def test_a_commit_duplicates_one_with_its_lines_or_with_its_targets_and_some_lines(lines, targets, original):
    index = DuplicateIndex()
    index.add(commit_task("first", "abcd"), ["test_a"])
    assert index.original_of(commit_task("second", lines), targets) == original
