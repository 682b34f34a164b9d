"""Relaxing the assertions that ask for more than the statement does."""

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.verifiers.audit.relax_assertions import (
    apply_relaxations,
    make_imports_optional,
    warning_overreaches,
    wording_overreaches,
)
from tests.repositories import text


def test_only_the_wording_that_is_not_asked_for_is_relaxed():
    source = text("""
        def test_it(self):
            with pytest.raises(KeyError, match="é is unknown") as error:
                f(1)
            message = str(error.value)
            assert "try again" in message
            assert "as told" in str(error.value)
            assert error.value.code == "E1" and "so sorry" in str(error.value)
            assert error.value.args == ("user_id", 3)
            self.assertRaisesRegex(KeyError, "other words", f, 2)
            assert str(f(3)) == "a result"
    """).encode()
    overreaches = list(wording_overreaches(definitions(source)[0].node, lambda wording: wording == "as told"))
    expected = source.decode().replace('"é is unknown"', "''").replace('"other words"', "''")
    expected = expected.replace('"so sorry" in str(error.value)', "True")
    assert apply_relaxations(source, overreaches).decode() == expected.replace('assert "try again" in message', "pass")


def test_a_required_warning_is_relaxed_and_worded_as_a_requirement():
    source = b"def test_it():\n    with pytest.warns(UserWarning) as seen:\n        f()\n    assert len(seen) == 1\n"
    overreaches = list(warning_overreaches(definitions(source)[0].node))
    relaxed = apply_relaxations(source, overreaches)
    assert b"warns" not in relaxed and b"assert" not in relaxed and b"f()" in relaxed
    assert overreaches[0].requirement == "Where `test_it` expects it, the code must warn with `UserWarning`."


def test_only_the_import_of_a_missing_name_becomes_optional():
    edited = make_imports_optional(b"from tools import _clean, title\n", ["_clean"])
    assert edited == b"try:\n    from tools import _clean\nexcept ImportError:\n    pass\nfrom tools import title\n"
