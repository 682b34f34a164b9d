"""A commit whose code leaves state in the process when it fails half-way, as some variants of its test make it do."""

import pytest

from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into
from tests.repositories import commit, text
from tests.verifiers.bench import Bench

pytestmark = pytest.mark.slow

OUTLINE = """
    OPEN = []


    def heading(title):
        OPEN.append(title)
        line = title.title()
        OPEN.pop()
        return line


    def is_busy():
        return bool(OPEN)
"""
OLD_TESTS = """
    from outline import heading, is_busy


    def test_is_text():
        assert isinstance(heading("a"), str)
"""
NEW_TESTS = """

def test_marked():
    assert heading("first steps") == "# First Steps"
    assert heading("next") == "# Next"
    assert heading("last words") == "# Last Words"
    assert not is_busy()
"""
CLEANS_UP = (
    "    line = title.title()\n    OPEN.pop()\n    return line\n",
    '    try:\n        return "# " + title.title()\n    finally:\n        OPEN.pop()\n',
)


def test_no_check_requires_the_state_that_another_variant_left(tmp_path, new_built_home):
    commit(tmp_path, "Begin", {"outline.py": OUTLINE, "test_outline.py": OLD_TESTS})
    fixed = text(OUTLINE).replace("title.title()", '"# " + title.title()')
    commit(tmp_path, "Mark headings", {"outline.py": fixed, "test_outline.py": text(OLD_TESTS) + NEW_TESTS})
    home = new_built_home(audit={"inputs": 80, "near_misses": 1})
    mine_into(home, tmp_path, kinds=["commit"])
    bench = Bench(home, "commit", "heading")
    bench.harden()
    grader = Grader(home, bench.case)
    checks = [check for check in bench.case.sealed_checks(home) if check.reports]
    right = grader.context.graded_tree(bench.patch({"outline.py": CLEANS_UP}))
    results = grader.checks.observe(right, [], checks).calls
    assert len(checks) > 10 and [check.call for check in checks if not check.accepts(results[check.call])] == []
    assert bench.verdict({"outline.py": CLEANS_UP}) == "pass"
