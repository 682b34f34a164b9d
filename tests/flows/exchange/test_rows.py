"""Reading and writing files of rows."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.flows.exchange.rows import Row, read_rows, write_rows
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
    assert Row("line 1", {"fail_to_pass": spelled(tests)}).test_ids("FAIL_TO_PASS") == tests


@pytest.mark.parametrize("value", ["['a', 1]", "['a' ... 'z']", "['a'", "[" * 100_000, "[print('a')]"], ids=len)
def test_what_is_no_list_of_tests_is_refused(value):
    with pytest.raises(InputError, match="line 1: FAIL_TO_PASS must be a list"):
        Row("line 1", {"fail_to_pass": value}).test_ids("FAIL_TO_PASS")


@given(
    st.lists(st.fixed_dictionaries({"patch": st.text(st.characters())}), max_size=4),
    st.sampled_from([".json", ".jsonl"]),
)
def test_rows_are_read_as_they_were_written(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"rows{suffix}"
    assert write_rows(rows, path) == len(rows) and path.read_bytes().isascii()
    assert [row.fields for row in read_rows(path)] == json.loads(json.dumps(rows))
