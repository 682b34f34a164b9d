"""Telling what a file of rows holds."""

import json

import pytest

from swe_flywheel import Flywheel, InputError
from swe_flywheel.flows.exchange.readers.format_detection import detect_contents


@pytest.mark.parametrize(
    "row",
    [
        {"repo": "a/b", "base_commit": "c", "patch": "p", "problem_statement": "T\n\nB", "F2P": "['t']"},
        {"org": "a", "repo": "b", "base": {"sha": "c"}, "fix_patch": "p", "f2p_tests": {"t": {}}}
        | {"resolved_issues": [{"title": "T", "body": "B"}]},
    ],
    ids=["SWE-PolyBench", "Multi-SWE-bench"],
)
def test_the_rows_of_swebenchs_relatives_are_read(tmp_path, row):
    (tmp_path / "rows.jsonl").write_text(json.dumps(row | {"instance_id": "x", "test_patch": ""}))
    (task,) = detect_contents(tmp_path / "rows.jsonl").foreign_tasks
    assert (task.repository, task.commit, task.test_patch, task.patch) == ("a/b", "c", b"", b"p")
    assert (task.spec.statement, task.spec.targets) == ("T\n\nB", {"t"})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"instance_id": "a", "repo": "a/b", "patch": ""}', "line 3: base_commit is missing"),
        ('{"instance_id": 5, "repo": "a/b", "patch": ""}', "line 3: instance_id must be a string"),
        ('{"instance_id": "a", "repo": "a/b", "patch": "", "FAIL_TO_PASS": "[1"}', "line 3: FAIL_TO_PASS must be"),
        ('{"instance_id": "a",', "line 3: not valid JSON"),
        ('{"colour": "red"}', "line 3: neither a task"),
        ("7", "line 3: expected an object"),
    ],
)
def test_a_bad_row_is_named_by_its_line_before_anything_is_imported(tmp_path, row, cause):
    (tmp_path / "rows.jsonl").write_text(f'{{"instance_id": "a", "model_patch": ""}}\n\n{row}')
    with pytest.raises(InputError, match=cause):
        Flywheel(tmp_path / "home").import_(tmp_path / "rows.jsonl")
