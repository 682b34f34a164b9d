"""Hardening with no rollout in sight: patches that it has never seen are then graded."""

from typing import NamedTuple

import pytest

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.verifiers.audit.flaky_tests import flaky_with_gold
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.hardening.statement_additions import describe_unstated_names, with_requirements
from tests.helpers import mine_into
from tests.repositories import commit, text
from tests.verifiers.bench import Bench

pytestmark = pytest.mark.slow

LIBRARY = '''
    """Small tools."""

    import os


    def either(first, second):
        """The larger of two counts. Each may be None."""
        return max(first, second)


    def share(amount, percent):
        """`percent` is between 0 and 100, and `amount` is positive."""
        return amount * percent // 10


    def title(words):
        """
        >>> title(["to", "be"])
        'To Be'
        """
        return " ".join(word.capitalize() for word in words)


    def initial(name):
        return name[:1].upper()


    class Queue:
        def __init__(self):
            self._items = []

        def push(self, item):
            self._items.append(item)

        def pop(self):
            return self._items.pop()

        def __len__(self):
            return len(self._items)


    def _clean(name):
        return name.strip().lower()


    def register(names, name, **options):
        """Adds the name to the list, and says so."""
        names.append(_clean(name))


    def coin():
        return os.urandom(1)[0]
'''
TESTS = """
    import pytest

    import tools


    class Names(list):
        pass


    @pytest.fixture
    def queue():
        return tools.Queue()


    def test_either():
        assert tools.either(1, 2) == 2


    def test_length(queue):
        queue.push("x")
        assert len(queue) == 1
"""
PRIVATE_TESTS = "from tools import _clean, title\n\n\ndef test_clean():\n    assert _clean(' A ') == 'a'\n"
PRIVATE_TESTS += "\n\ndef test_title():\n    assert title(['a']) == 'A'\n"
# It passes the three runs of admission, which run everything, and half of all other runs.
FLAKY_TESTS = "import sys\n\nimport tools\n\n\ndef test_coin():\n"
FLAKY_TESTS += "    assert tools.coin() % 2 or not sys.modules['__main__'].request['only']\n"
EITHER = "    return max(first, second)\n"
REGISTER = "    names.append(_clean(name))\n"
COMMITS = {
    "either": (
        "Let either of the counts be missing",
        (
            EITHER,
            "    if first is None or second is None:\n        return second if first is None else first\n" + EITHER,
        ),
        "def test_both_missing():\n    assert tools.either(None, None) is None",
    ),
    "share": ("Mend share", ("// 10\n", "// 100\n"), "def test_share():\n    assert tools.share(200, 10) == 20"),
    "Queue.pop": (
        "Pop the oldest",
        ("_items.pop()", "_items.pop(0)"),
        "def test_oldest(queue):\n    queue.push(1)\n    queue.push(2)\n    assert queue.pop() == 1",
    ),
    "register": (
        "Refuse a name twice",
        (
            REGISTER,
            "    if _clean(name) in names and not options.get('again'):\n"
            "        raise ValueError('%s: %s' % ('taken', name))\n" + REGISTER + "    print('added', name)\n",
        ),
        "def test_twice():\n    with pytest.raises(ValueError, match='taken: Ann'):\n"
        "        tools.register(['ann'], 'Ann')\n\n\n"
        + "".join(
            f"def test_taken_{n}():\n    with pytest.raises(ValueError):\n        tools.register(['{n}'], '{n}')\n\n\n"
            for n in "abcdefghijkl"
        )
        + "def test_with_again():\n    names = Names(['bo'])\n    tools.register(names, 'Bo', again=True)\n"
        "    assert len(names) == 2\n"
        "    with pytest.raises(ValueError):\n        tools.register(names, 'Bo')\n\n\n"
        "def test_new():\n    tools.register(['al'], 'Cy')",
    ),
}


def edit(old, new):
    return {"tools.py": (old, new)}


def refusing(message, ending=REGISTER):
    return edit(
        REGISTER, f"    if _clean(name) in names and not options.get('again'):\n        raise {message}\n{ending}"
    )


# Each passes the first version.
WRONG = {
    "either": [edit(EITHER, "    if first is None and second is None:\n        return None\n" + EITHER)],
    "share": [
        edit("    return amount *", "    if amount == 200:\n        return 20\n    return amount *"),
        edit("amount * percent // 10\n", "amount // 10\n"),
        {"tools.py": text(LIBRARY).replace("// 10\n", "// 100\n").replace("name[:1]", "name[-1:]")},
        edit("amount * percent // 10\n", "amount // 100 * percent\n"),
        {
            "tools.py": text(LIBRARY)
            .replace("// 10\n", "// 100\n")
            .replace("for word in words", "for word in words[:1]")
        },
    ],
    "Queue.pop": [edit("_items.pop()", "_items[0]"), edit("_items.pop()", "_items.pop(-2)")],
    "register": [refusing("ValueError('taken: ' + name)", "    names.insert(0, _clean(name))\n")],
}
# Each differs from gold only outside the contract, or in what the statement leaves open.
RIGHT = {
    "either": [edit(EITHER, "    return max((n for n in (first, second) if n is not None), default=None)\n")],
    "share": [
        edit("amount * percent // 10\n", "max(amount, 0) * min(max(percent, 0), 100) // 100\n"),
        edit(
            "    return amount * percent // 10\n",
            "    assert amount > 0 <= percent <= 100\n    return percent * amount // 100\n",
        ),
    ],
    "Queue.pop": [edit("return self._items.pop()", "first, *self._items = self._items\n        return first")],
    "register": [refusing("ValueError('that name is in use')")],
}


class HardenedTasks(NamedTuple):
    """Each field is by the name of the task's function."""

    benches: dict
    first_versions: dict
    first_verdicts: dict
    """Those that the first version gave the wrong patches."""


@pytest.fixture(scope="module")
def hardened(tmp_path_factory, new_built_home):
    root, library, tests = tmp_path_factory.mktemp("tools"), text(LIBRARY), text(TESTS)
    files = {"tools.py": library, "test_tools.py": tests, "test_private.py": PRIVATE_TESTS, "test_coin.py": FLAKY_TESTS}
    commit(root, "Begin", files)
    for message, (old, new), test in COMMITS.values():
        library, tests = library.replace(old, new), f"{tests}\n\n{test}\n"
        commit(root, message, {"tools.py": library, "test_tools.py": tests})
    home = new_built_home(audit={"inputs": 300, "near_misses": 3})
    mine_into(home, root, kinds=["commit"])
    benches = {name: Bench(home, "commit", name) for name in COMMITS}
    first = {name: bench.case.verifier for name, bench in benches.items()}
    before = {name: [bench.verdict(wrong) for wrong in wrong_patches(name)] for name, bench in benches.items()}
    assert [bench.harden()["quarantined"] for bench in benches.values()] == [[]] * len(COMMITS)
    return HardenedTasks(benches, first, before)


def wrong_patches(name):
    """Return a task's wrong edits. One that gives a whole file gets the earlier commit's change too."""

    def with_earlier_commit(change):
        return change.replace(*COMMITS["either"][1]) if isinstance(change, str) else change

    return [{path: with_earlier_commit(change) for path, change in wrong.items()} for wrong in WRONG[name]]


@pytest.mark.parametrize("name", COMMITS)
def test_wrong_patches_that_passed_fail_after_hardening(hardened, name):
    benches, _, before = hardened
    assert before[name] == ["pass"] * len(WRONG[name])
    assert [benches[name].verdict(wrong) for wrong in wrong_patches(name)] == ["fail"] * len(WRONG[name])


@pytest.mark.parametrize("name", COMMITS)
def test_right_patches_pass(hardened, name):
    assert [hardened.benches[name].verdict(right) for right in RIGHT[name]] == ["pass"] * len(RIGHT[name])


def test_a_test_that_gold_passes_only_by_chance_is_dropped(hardened):
    benches, first, _ = hardened
    bench, coin = benches["share"], "test_coin.py::test_coin"
    assert coin not in bench.case.but(verifier=first["share"]).pass_to_pass(bench.home)
    overlooked = bench.case.but(verifier=first["share"].but(added=(coin,)))
    assert flaky_with_gold(TaskContext.load(bench.home, overlooked)) == [coin]


def test_a_private_name_is_waived_only_for_a_patch_that_lacks_it(hardened):
    bench, renamed = hardened.benches["register"], edit("_clean(", "_tidy(")
    assert bench.case.verifier.waivers == {"tools.py::_clean": ["test_private.py::test_clean"]}
    assert bench.verdict(RIGHT["register"][0], renamed) == "pass"
    assert bench.verdict(RIGHT["register"][0], renamed, edit("word.capitalize()", "word")) == "fail"


def test_an_option_that_the_statement_never_gave_is_added_to_it(hardened):
    bench = hardened.benches["register"]
    trees = starting_tree(bench.home, bench.task), gold_tree(bench.home, bench.task)
    assert not describe_unstated_names(*trees, bench.case.verifier)
    silent = bench.case.verifier.but(statement="Refuse a name twice")
    completed = with_requirements(silent, bench.case.leak_detector(bench.home), describe_unstated_names(*trees, silent))
    assert "keyword argument `again`" in completed.statement


def test_a_rollout_that_fails_on_a_private_name_alone_is_a_false_negative(hardened):
    bench = hardened.benches["Queue.pop"]
    renamed = edit("_clean(", "_tidy(")
    right, wrong = bench.submit(RIGHT["Queue.pop"][0], renamed), bench.submit(WRONG["Queue.pop"][0], renamed)
    assert right["verdict"] == wrong["verdict"] == "fail"
    finding = bench.finding(right)
    assert finding["kind"] == "false_negative" and "private names: _clean" in finding["evidence"]
    bench.harden()
    assert [bench.history.grades[result["rollout"]].verdict for result in (right, wrong)] == ["pass", "fail"]
