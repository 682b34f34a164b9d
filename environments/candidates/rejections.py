"""The reasons for which mining rejects a candidate."""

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

    INTERNAL_ERROR = "an internal error"
