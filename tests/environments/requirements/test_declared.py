from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from swe_flywheel.environments.requirements.declared import poetry_specifier


@given(st.sampled_from("^~"), *[st.tuples(*[st.integers(0, 2)] * 3)] * 2)
def test_poetrys_carets_and_tildes_allow_what_poetry_does(sign, least, version):
    fixed = 2 if sign == "~" else next((place + 1 for place, number in enumerate(least) if number), 3)
    allowed = SpecifierSet(poetry_specifier(sign + ".".join(map(str, least))))
    assert (".".join(map(str, version)) in allowed) == (version >= least and version[:fixed] == least[:fixed])
