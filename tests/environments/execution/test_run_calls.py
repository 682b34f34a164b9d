"""Recording calls and observing them, in a real sandbox."""

import random

import pytest

from swe_flywheel.environments.analysis.changed_code import find_focus
from swe_flywheel.environments.execution.run_tests import record_suite
from swe_flywheel.environments.guest.rules.comparison import agrees
from swe_flywheel.verifiers.oracle.fuzzer import search_inputs
from tests.helpers import case_for
from tests.repositories import tree

LIBRARY = """
    import dataclasses, datetime, os, time

    @dataclasses.dataclass
    class Point:
        x: int

    class Stack:
        def __init__(self):
            self._items, self.top = [], Point(0)
        def push(self, item):
            self._items.append(item)
        @property
        def size(self):
            return len(self._items)
        def __contains__(self, item):
            return item in self._items

    def scale(point, by=2, offset=0):
        return point.x * by + offset
    def apply(function, items):
        yield from map(function, items)
    def _secret():
        return 1
    def today():
        return datetime.date.today(), datetime.datetime.now().hour, time.time()
    def coin():
        return os.urandom(1) == b"x"
    def refuse():
        raise KeyError("no")
"""
TESTS = """
    import pytest, lib

    @pytest.fixture
    def stack():
        return lib.Stack()

    def test_sequence(stack):
        stack.push("a")
        assert stack.size == 1
        assert "a" in stack

    @pytest.mark.parametrize("expected", [7])
    def test_arguments(expected):
        assert expected == lib.scale(lib.Point(3), offset=1)

    def test_function():
        assert list(lib.apply(lambda n: n + 1, [1])) == [2]

    def test_helper():
        double = lambda x: lib.scale(lib.Point(x))
        assert double(4) == 8

    def test_private():
        assert lib._secret() == 1

    def test_raises():
        with pytest.raises(KeyError):
            lib.refuse()
"""
FILES = tree({"lib.py": LIBRARY, "test_lib.py": TESTS})


@pytest.fixture(scope="module")
def observer(mined_shop):
    return case_for(mined_shop[0], "commit", "clamp").observer(mined_shop[0])


def test_calls_are_recorded_as_snippets_without_their_expected_values(observer):
    names = ["sequence", "arguments[7]", "function", "helper", "private", "raises"]
    only = [f"test_lib.py::test_{name}" for name in names]
    recording = record_suite(observer.home, observer.environment, FILES, observer.limits, only)
    asserted = [[call.code for call in recording.tests[test].calls if call.role == "asserted"] for test in only]
    assert asserted == [
        ["import lib\nv0 = lib.Stack()\nv1 = v0.push('a')\nv0.size"],
        ["import lib\nlib.scale(lib.Point(3), offset=1)"],
        ["import lib\nlist(lib.apply(lambda n: n + 1, [1]))"],
        ["import lib\n(lambda x: lib.scale(lib.Point(x)))(4)"],
        [],
        ["import lib\nlib.refuse()"],
    ]
    source = FILES["lib.py"].data.decode().splitlines()
    covered = {source[line - 1].strip() for line in recording.lines["lib.py"]}
    assert "return point.x * by + offset" in covered and 'return os.urandom(1) == b"x"' not in covered


def test_only_what_gold_does_on_purpose_and_every_time_is_kept(observer):
    kept = ["lib.today()", "lib.refuse()", "{'a', 'b', 'c', 'd', 'e', 'f'}", "lib.Stack()"]
    dropped = ["lib.coin()", "lib.scale(None)", "list({'a', 'b', 'c', 'd', 'e', 'f'})", "sum(iter(int, 1))"]
    dropped += ["lib.time.sleep(600)", "lib.time.strftime('%Y')"]
    seen = observer.observe_gold(FILES, [f"import lib\n{call}" for call in kept + dropped])
    assert list(seen) == [f"import lib\n{call}" for call in kept]
    assert seen["import lib\nlib.today()"].shown == "(datetime.date(2020, 6, 15), 12, 1592222400.0)"


ALIKE = [("1", "1.0"), ("0.1 + 0.2", "0.3"), ("[1, 2]", "iter([1, 2])"), ("{1: 2, 3: 4}", "{3: 4, 1: 2}")]
ALIKE += [("{}[1]", "{}['other wording']"), ("int('x')", "b'\\xff'.decode()"), ("float('nan')", "float('nan') + 1")]
UNLIKE = [("1", "'1'"), ("[1]", "(1,)"), ("0", "None"), ("''", "None"), ("10**20", "10**20 + 1"), ("b'a'", "'a'")]
UNLIKE += [("{}[1]", "[][1]"), ("1", "__import__('unittest.mock').mock.ANY"), ("[]", "['list']")]


def test_canonical_forms_ignore_only_what_a_right_patch_may_change(observer):
    seen = observer.observe(FILES, [call for pair in ALIKE + UNLIKE for call in pair]).calls
    assert [pair for pair in ALIKE + UNLIKE if agrees(*(seen[call] for call in pair))] == ALIKE


def test_a_result_that_holds_a_stream_which_cannot_be_read_does_not_count_as_raising(observer):
    (seen,) = observer.observe(FILES, ["{'errors': open('/dev/null', 'w')}"]).calls.values()
    assert seen.kind == "returns"


def test_output_and_mutated_arguments_are_observed(observer):
    calls = ["print('a')", "print('b')", "list.sort([2, 1])", "list.reverse([1, 2])", "list.clear([2, 1])", "None"]
    a, b, ordered, turned, cleared, nothing = observer.observe(FILES, [], calls).calls.values()
    assert (
        a.describe() == "gives None and prints 'a\\n'"
        and ordered.describe() == "gives None and leaves its argument as [1, 2]"
    )
    assert not any(agrees(*pair) for pair in [(a, b), (ordered, turned), (ordered, cleared), (nothing, cleared)])
    assert agrees(a.without_side_effects(), b)


def test_calls_that_share_a_process_are_kept_apart_where_it_matters(observer):
    calls = ["lib.Point.y = 1\n0", "hasattr(lib.Point, 'y')", "lib.os.environ['A'] = 'b'\n0", "'A' in lib.os.environ"]
    calls += ["lib.os._exit(0)", "lib.coin()", "lib.scale(lib.Point(2))"]
    seen = observer.observe_gold(FILES, [f"import lib\n{call}" for call in calls], alone=False)
    found = [
        (seen[key].form, seen[key].sensitive) if (key := f"import lib\n{call}") in seen else None for call in calls
    ]
    assert found == [(0, False), (0, True), (0, False), (0, False), None, None, (4, False)]


def test_a_call_that_drains_an_endless_iterator_does_not_end_the_search(observer):
    code = (
        "import itertools\n\ndef first(count):\n    return list(itertools.islice(itertools.count(), count or None))\n"
    )
    gold, start = tree({"lib.py": code}), tree({"lib.py": code.replace("count()", "count(1)")})
    seeds = [(f"import lib\nlib.first({count})", True) for count in (0, 3)]
    found = search_inputs(observer, gold, find_focus(start, gold), seeds, 300, random.Random(0))
    assert len(found) > 2 and seeds[0][0] not in [explored.call for explored in found]


def test_a_broken_import_is_not_run_again_for_each_call(observer):
    counting = "import sys\nsys.tries = getattr(sys, 'tries', 0) + 1\nraise KeyError(sys.tries)\n"
    files = tree(
        {"broken.py": counting, "early.py": "import sys\nsys.ready\n", "late.py": "import sys\nsys.ready = 1\n"}
    )
    broken = [f"import broken\n{number}" for number in range(20)]
    working = ["import late\nimport early\n1", "from os import (\n    sep)\n1", "len('''\nimport broken\n''') // 15"]
    seen = observer.observe(files, [], broken + working).calls
    assert {seen[call].describe() for call in broken} == {"raises KeyError: 2"}
    assert [seen[call].describe() for call in working] == ["gives 1"] * 3


def test_a_call_that_waits_for_ever_hangs_without_using_up_the_wall_clock(observer):
    calls = ["import time\ntime.sleep(0.6)", "import queue\nqueue.Queue().get()"]
    observed = observer.observe(FILES, calls)
    assert [observed.calls[call].kind for call in calls] == ["returns", "hangs"] and not observed.exceeded
