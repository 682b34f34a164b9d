from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.sources.submodules import Submodule, read_submodules


def test_a_repository_from_the_network_names_no_local_submodule():
    assert Submodule("a", "a", "/srv/private").addresses("https://example.invalid/team/app") == []


def test_a_relative_submodule_is_beside_its_repository():
    assert Submodule("a", "a", "../lib.git").addresses("git@example.invalid:team/app") == [
        "git@example.invalid:team/lib.git"
    ]


@given(st.binary(max_size=200))
def test_any_listing_of_submodules_can_be_read(noise):
    assert all(path == submodule.path for path, submodule in read_submodules(noise).items())


def test_a_listing_may_have_crlf_and_any_indent():
    assert read_submodules(b'[submodule "a b"]\r\n\tpath = x/y\r\n  url = u\r\n') == {
        "x/y": Submodule("a b", "x/y", "u")
    }
