import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.execution.observations import Observation
from swe_flywheel.environments.guest.observing.forms import describe_value
from swe_flywheel.environments.guest.rules.expectations import meets
from swe_flywheel.verifiers.records import Expectation, SealedCheck

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.sampled_from(["", "bytes", "dict", "list"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner, max_size=2),
)


def report(value):
    return Observation(**describe_value(value))


def expecting(value, relation="equals", **fields):
    return Expectation(relation=relation, value=report(value), evidence="asserted", **fields)


class Point:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize(
    ("expectation", "right", "wrong"),
    [
        (expecting(0.3), 0.1 + 0.2, 0.3001),
        (expecting([1.0], tolerance=0.01), [1.005], [1.1]),
        (expecting("b", "contains"), "abc", "ac"),
        (expecting("b", "contains"), {"b": 1}, {"a": "b"}),
        (expecting(b"\x12", "contains"), b"a\x12", b"\x01\x23"),
        (expecting("b", "lacks"), ["abc"], ["b"]),
        (expecting("b", "lacks"), "a", Point()),
        (expecting(Point(x=1, cache=2)), Point(x=1, _y=3, more=4), Point(x=2, cache=2)),
    ],
)
def test_the_host_applies_the_assertions_own_relation(expectation, right, wrong):
    assert meets(expectation, report(right)) and not meets(expectation, report(wrong))


def test_a_value_that_is_too_large_or_equals_everything_meets_nothing():
    anything = type("Anything", (), {"__eq__": lambda *_: True})()
    assert [report(value).kind for value in ("a" * 40_000, anything)] == ["opaque", "equals everything"]
    assert not meets(expecting(1), report(anything)) and not meets(expecting("a", "contains"), report("a" * 40_000))


def test_only_an_object_that_the_fix_leaves_alone_may_become_too_large_to_compare():
    huge = report(Point(x="a" * 40_000))
    assert meets(expecting(Point(x=1)).but(evidence="unchanged"), huge)
    assert not meets(expecting(Point(x=1)), huge) and not meets(expecting(1).but(evidence="unchanged"), huge)


@given(JSON, st.sampled_from(["equals", "contains", "lacks"]), st.sampled_from(["a", b"a", [1.5]]))
def test_a_forged_form_never_raises(form, relation, value):
    assert meets(expecting(value, relation), Observation(kind="returns", form=form)) in (True, False)


def test_only_a_deliberate_exception_is_a_refusal_and_only_where_one_is_allowed():
    check = SealedCheck(call="", expected=None, reports={"2": expecting(1), "3": expecting(2)})

    def raising(deliberate):
        error = Observation(kind="raises", form=["ValueError"], deliberate=deliberate)
        return Observation(kind="reports", reports={"2": error})

    assert check.but(may_refuse=True).accepts(raising(True))
    assert not check.but(may_refuse=True).accepts(raising(False)) and not check.accepts(raising(True))
    assert not check.accepts(Observation(kind="reports", reports={"2": report(1)})), "a missing report fails"


def test_an_object_that_can_no_longer_be_read_is_not_excused():
    broken = type("Broken", (Point,), {"__str__": lambda self: self.missing})(x=1)
    assert not meets(expecting(Point(x=1)).but(evidence="unchanged"), report(broken))
