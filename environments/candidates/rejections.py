"""The reasons for which mining rejects a candidate, and what to try for each."""

from collections.abc import Iterable
from enum import StrEnum


class RejectionReason(StrEnum):
    """Why a candidate did not become a task.

    A rejection stores the member's value, and a member equals its value, so code compares a stored reason with a
    member. The values are therefore a stored format, and must not be reworded. Particulars go in the `detail`.
    """

    # Before anything runs.
    NO_RUNNER = "no known runner runs its tests"
    FIX_TOO_LARGE = "the fix is too large"
    FIX_IS_COMPILED = "the fix changes compiled code"
    FIX_IS_COPIED = "the tree holds a copy of the fix"

    # The environment.
    BUILD_FAILED = "the build failed"
    MISSING_MODULE = "the tests lack a module"
    INSTALLED_COPY = "the tests import an installed copy"
    NO_TEST_PASSES = "no test passes with gold"
    NEW_TESTS_FAIL = "the commit's own tests fail with gold"
    NO_COVERAGE = "the tests run none of the source"

    # The runs with and without the fix.
    OVER_LIMIT_WITH_GOLD = "the tests pass a cap with gold"
    OVER_LIMIT_WITHOUT_FIX = "the tests pass a cap without the fix"
    OVER_BUDGET = "it takes more than mining.candidate_seconds"
    GOLD_IS_UNRELIABLE = "gold does not pass three times"
    NO_TEST_FAILS = "no test fails without the fix"
    TARGETS_ARE_FLAKY = "the failing tests are flaky"
    TESTS_DO_NOT_LOAD = "the tests cannot be loaded without the fix"

    # The task and its statement.
    GOLD_IS_NOT_GRADABLE = "gold cannot be graded as a patch"
    UNPARSABLE = "the syntax is too new or too old"
    FIX_NEEDS_DATA = "the fix needs a data file"
    NO_SAFE_SYMPTOM = "no symptom that does not give the fix away"
    BUG_IS_HIDDEN = "one bug hides another"
    OVERLAYS_UNMET = "no reference patch meets the overlays"

    # The tasks that are already stored.
    DUPLICATE = "duplicate"
    IN_ANOTHER_SPLIT = "the same code is in another split"

    # What `import` is given.
    REPOSITORY_IS_UNREADABLE = "the repository cannot be read"
    COMMIT_IS_MISSING = "the commit is not in the repository"
    PATCH_DOES_NOT_APPLY = "a patch does not apply"
    PATCH_CHANGES_NO_CODE = "the patch changes no code"
    ID_IS_TAKEN = "its id names another task"
    NOT_IN_PACK = "the task is not in the pack"
    CANNOT_BUILD_HERE = "the environment cannot be built here"
    GOLD_FAILS_HERE = "gold does not pass here"
    EMPTY_PATCH_PASSES_HERE = "the empty patch does not fail here"
    HARBOR_TASK_FAILS = "the Harbor task cannot be built or solved"
    HARBOR_TASK_LACKS_TESTS = "the Harbor task has no pytest files"
    HARBOR_TASK_LACKS_SOLUTION = "the Harbor task has no solution"
    HARBOR_TASK_LACKS_FOLDER = "the Harbor task has no working folder"
    TRAJECTORY_LACKS_PATCH = "the trajectory has no patch"
    UNKNOWN_TASK = "unknown task"

    INTERNAL_ERROR = "an internal error"


_SHELL = "`flywheel sources shell SOURCE`"
_MORE_COMMITS = "for more candidates, raise mining.commits"
_ADVICE: dict[str, str] = {
    RejectionReason.NO_RUNNER: "give the source a recipe with `test` and `junit` in [[sources]]",
    RejectionReason.FIX_TOO_LARGE: "raise mining.max_fix_lines",
    RejectionReason.FIX_IS_COMPILED: "mine with --kind mutation too, since grading compiles nothing",
    RejectionReason.FIX_IS_COPIED: "if the copy is a vendored or generated file, mine a `subfolder` that lacks it",
    RejectionReason.BUILD_FAILED: f"read `flywheel sources log SOURCE`, try a mend in {_SHELL}, and put it in a recipe",
    RejectionReason.MISSING_MODULE: "add the module's package to recipe.requirements",
    RejectionReason.INSTALLED_COPY: "take the project itself out of recipe.requirements and recipe.install",
    RejectionReason.NO_TEST_PASSES: f"run the tests in {_SHELL}, and put what they need in a recipe",
    RejectionReason.NEW_TESTS_FAIL: f"run them in {_SHELL} with --ref COMMIT, and put what they need in a recipe",
    RejectionReason.NO_COVERAGE: "mine with --kind commit, or have the tests call the source in their own process",
    RejectionReason.OVER_LIMIT_WITH_GOLD: "raise that limit in [sandbox], such as suite_seconds or memory_mb",
    RejectionReason.OVER_LIMIT_WITHOUT_FIX: "raise that limit in [sandbox], unless the bug is an endless loop",
    RejectionReason.OVER_BUDGET: "raise mining.candidate_seconds, or lower mining.scope_seconds",
    RejectionReason.GOLD_IS_UNRELIABLE: "mend the tests, or run `flywheel sources retry SOURCE` on an idle machine",
    RejectionReason.NO_TEST_FAILS: f"this is normal for a refactoring or an untested line; {_MORE_COMMITS}",
    RejectionReason.TARGETS_ARE_FLAKY: "run `flywheel sources retry SOURCE` on an idle machine",
    RejectionReason.TESTS_DO_NOT_LOAD: "such a bug is too easy to find; mining.changes chooses other kinds of bug",
    RejectionReason.GOLD_IS_NOT_GRADABLE: "if a file that it names belongs to the tests, add it to recipe.test_files",
    RejectionReason.UNPARSABLE: "run flywheel on a Python that can parse the file",
    RejectionReason.FIX_NEEDS_DATA: "if only the tests need the file, add it to recipe.test_files",
    RejectionReason.NO_SAFE_SYMPTOM: "write its statement yourself, and `flywheel import` it as a SWE-bench row",
    RejectionReason.BUG_IS_HIDDEN: "mine more mutations to combine, with a higher --limit",
    RejectionReason.OVERLAYS_UNMET: "ask for fewer --overlays",
    RejectionReason.DUPLICATE: f"use the task that it names; {_MORE_COMMITS}",
    RejectionReason.IN_ANOTHER_SPLIT: "in a new home, give sources that share code the same `split` in [[sources]]",
    RejectionReason.REPOSITORY_IS_UNREADABLE: "give a clone of it with --source",
    RejectionReason.COMMIT_IS_MISSING: "give a whole clone with --source, or fetch the commit into it",
    RejectionReason.PATCH_DOES_NOT_APPLY: "check the row's base_commit, and try `git apply` on it",
    RejectionReason.PATCH_CHANGES_NO_CODE: "check that the row's `patch` holds the fix, and `test_patch` the tests",
    RejectionReason.ID_IS_TAKEN: "give it another instance_id, or import it into another home",
    RejectionReason.NOT_IN_PACK: "export the set again, and keep the pack beside its rows",
    RejectionReason.CANNOT_BUILD_HERE: "run `flywheel doctor`, and check the indexes in [build]",
    RejectionReason.GOLD_FAILS_HERE: "use the --sandbox that it was mined with, or mine its source here",
    RejectionReason.EMPTY_PATCH_PASSES_HERE: "use the --sandbox that it was mined with, or mine its source here",
    RejectionReason.HARBOR_TASK_FAILS: "check that its Dockerfile builds and its solution runs, with --sandbox docker",
    RejectionReason.HARBOR_TASK_LACKS_TESTS: "write its checks as pytest files in its tests/ folder",
    RejectionReason.HARBOR_TASK_LACKS_SOLUTION: "add solution/solve.sh",
    RejectionReason.HARBOR_TASK_LACKS_FOLDER: "set a WORKDIR in its Dockerfile",
    RejectionReason.TRAJECTORY_LACKS_PATCH: "put it in extra.patch, or in a .patch file of the same name",
    RejectionReason.UNKNOWN_TASK: "import its task first; `flywheel tasks list` shows the ids",
    RejectionReason.INTERNAL_ERROR: "run the same command again; if it recurs, report its detail as a bug",
}


def advice_for(reasons: Iterable[str]) -> dict[str, str]:
    """Say what to try for each of these stored reasons. One that this release does not know is left out."""
    return {reason: _ADVICE[reason] for reason in reasons if reason in _ADVICE}
