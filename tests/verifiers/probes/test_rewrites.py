"""Valid rewrites of gold."""

import pytest

from swe_flywheel.verifiers.probes.rewrites import REWRITE_KINDS, RewriteContext, rewrite_gold
from tests.repositories import tree

GOLD = """
    _LIMIT = 3

    def _twice(n):
        return n * 2

    def f(a):
        a = a + 1
        if a > _LIMIT:
            raise ValueError(f"too many items: {a}")
        else:
            b = [b for b in range(_twice(a))]
        é, total = 'é', sum(b) if a < 2 else len(b)
        return é, total
"""


@pytest.mark.parametrize("kinds", [*([kind] for kind in REWRITE_KINDS), REWRITE_KINDS])
def test_a_rewrite_changes_the_code_and_keeps_its_behaviour(kinds):
    start, gold = (tree({"m.py": source}) for source in (GOLD.replace("a + 1", "a"), GOLD))
    applied, changes = rewrite_gold(start, gold, RewriteContext("", ["test_m.py::t"], lambda text: False, "x"), kinds)
    namespace = {}
    exec((gold | changes)["m.py"].data, namespace)
    assert applied == list(kinds) and [namespace["f"](a=a) for a in (0, 2)] == [("é", 1), ("é", 6)]
    with pytest.raises(ValueError, match=": 4") as raised:
        namespace["f"](3)
    assert ("too many" in str(raised.value)) == ("messages reworded" not in kinds)


def test_a_rewrite_keeps_what_the_statement_asks_for():
    start, gold = (tree({"m.py": source}) for source in (GOLD.replace("a + 1", "a"), GOLD))
    context = RewriteContext("Use `_twice` and `_LIMIT`.", [], lambda text: True, "x")
    assert rewrite_gold(start, gold, context, ["messages reworded", "private names changed"]) == ([], {})
