"""Rows as SWE-bench's relatives spell them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.flows.exchange.readers.format_detection import find
from swe_flywheel.flows.exchange.rows import Row
from swe_flywheel.infra.errors import InputError

SPELLINGS = [
    list,
    json.dumps,
    repr,
    lambda tests: repr(tuple(tests)),
    lambda tests: json.dumps(repr(tests)),
    lambda tests: "[" + "\n ".join(map(repr, tests)) + "]",
]


@given(st.lists(st.text(max_size=12), max_size=4), st.sampled_from(SPELLINGS))
def test_a_list_of_tests_is_read_however_it_was_printed(tests, spelled):
    assert Row("line 1", {"fail_to_pass": spelled(tests)}).tests("FAIL_TO_PASS") == tests


@pytest.mark.parametrize("value", ["['a', 1]", "['a' ... 'z']", "['a'", "[" * 100_000, "[print('a')]"], ids=len)
def test_what_is_no_list_of_tests_is_refused(value):
    with pytest.raises(InputError, match="line 1: FAIL_TO_PASS must be a list"):
        Row("line 1", {"fail_to_pass": value}).tests("FAIL_TO_PASS")


@pytest.mark.parametrize(
    "row",
    [
        {"repo": "a/b", "base_commit": "c", "patch": "p", "problem_statement": "T\n\nB", "F2P": "['t']"},
        {"org": "a", "repo": "b", "base": {"sha": "c"}, "fix_patch": "p", "f2p_tests": {"t": {}}}
        | {"resolved_issues": [{"title": "T", "body": "B"}]},
    ],
    ids=["SWE-PolyBench", "Multi-SWE-bench"],
)
def test_other_names_for_the_fields_are_read(tmp_path, row):
    (tmp_path / "rows.jsonl").write_text(json.dumps(row | {"instance_id": "x", "test_patch": ""}))
    (found,) = find(tmp_path / "rows.jsonl").rows
    assert (found.repository, found.commit, found.patches) == ("a/b", "c", (b"", b"p"))
    assert (found.given.statement, found.given.targets) == ("T\n\nB", {"t"})
