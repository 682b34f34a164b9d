"""A source in a language that we know nothing of, with a test command in its recipe."""

import pytest

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.verifiers.audit.report import audit_report
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.grader import Grader
from tests.helpers import mine_into, only_case, open_home, patch_of, verdicts
from tests.repositories import commit

pytestmark = pytest.mark.slow
SHELL_TESTS = """
    . ./lib.sh
    echo "<testsuite name='shell'>" > report.xml
    for n in {}; do
        [ "$(twice $n)" = $(($FACTOR * n)) ] && result= || result="<failure message='twice $n is $(twice $n)'/>"
        echo "<testcase name='twice $n'>$result</testcase>" >> report.xml
    done
    echo "</testsuite>" >> report.xml
"""


@pytest.fixture(scope="module")
def shell_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shell")
    source, fix = folder / "source", "twice() { echo $(($1 * 2)); }\n"
    commit(source, "Begin", {"lib.sh": fix.replace("*", "+"), "checks/all.sh": SHELL_TESTS.format("2")})
    commit(source, "Double every number", {"lib.sh": fix, "checks/all.sh": SHELL_TESTS.format("2 5")})
    recipe = {
        "install": "cp lib.sh built.sh",
        "test": "sh checks/all.sh",
        "junit": "report.xml",
        "test_files": "checks/*",
    }
    home = open_home(folder / "home")
    mine_into(home, source, recipe=recipe | {"variables": {"FACTOR": 2}})
    return home


@pytest.fixture(scope="module")
def case(shell_home):
    return only_case(shell_home)


def test_a_recipe_gives_tasks_in_any_language(shell_home, case):
    assert case.verifier.fail_to_pass == ["shell::twice 5"] and verdicts(shell_home, case) == ("pass", "fail")


def test_what_the_build_made_from_gold_is_not_kept(shell_home, case):
    assert "built.sh" not in with_products(shell_home, case.environment, {})


def test_the_statement_shows_the_failure(case):
    assert "twice 5 is 7" in case.verifier.statement


def test_a_result_file_that_the_patch_brings_counts_for_nothing(shell_home, case):
    report = "<testsuite name='shell'><testcase name='twice 2'/><testcase name='twice 5'/></testsuite>"
    planted = patch_of(starting_tree(shell_home, case.task), {"report.xml": report, "lib.sh": "exit 0\n"})
    assert Grader(shell_home, case).grade(planted).verdict == "fail"


def test_the_audit_counts_the_task_as_unaudited_and_forgeable(shell_home, case):
    audited = audit_report(audit(shell_home, on_threads, [case]))
    assert (audited["findings"], audited["unaudited"], audited["forgeable"]) == ([], 1, 1)
