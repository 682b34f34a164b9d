import pytest

from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml


@pytest.mark.parametrize("read", [read_ini, read_toml])
def test_a_malformed_file_counts_as_empty(read):
    assert read(b"[unclosed\n= 1") == {}


@pytest.mark.parametrize("keys", [("tool", "missing"), ("tool", "name"), ("tool", "name", "deeper")])
def test_what_is_not_a_table_counts_as_an_empty_one(keys):
    assert dig({"tool": {"name": "a"}}, *keys) == {}
