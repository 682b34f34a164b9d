"""What a sealed call did, in the form in which it is stored and compared."""

from typing import Any

from swe_flywheel.infra.storage.records import Value
from swe_flywheel.infra.text import one_line, one_line_keeping_spaces


class Observation(Value):
    """What one call returned or raised, and its side effects."""

    kind: str
    """`returns`, `raises`, `reports`, `hangs`, `crashes`, `equals everything`, or why the value can't be compared."""
    form: Any = None
    """The value in canonical form, or the names of the exception's classes, nearest first."""
    shown: str = ""
    """The value or the exception as people read it."""
    plain: bool = True
    """The value is data, with no objects of the project's own classes."""
    deliberate: bool = True
    """False for an exception that no `raise` in the project's code made."""
    varies: bool = False
    """The call read the clock or drew a random number."""
    sensitive: bool = False
    """The call gave something else after other calls in the same process, so it needs a process of its own."""
    printed: str | None = None
    mutated: list[Any] | None = None
    """The forms of the arguments that the call changed. Where this or `printed` is None, anything will do."""
    mutated_shown: str = ""
    reports: dict[str, "Observation"] = {}  # noqa: RUF012
    """For an observed test, whose `kind` is then `reports`: what each statement did, in the order in which they ran."""

    def without_side_effects(self) -> "Observation":
        """Return the result without the side effects."""
        return self.but(printed=None, mutated=None, mutated_shown="")

    def describe_report(self, key: str, width: int = 400) -> str:
        """Describe what one statement of an observed test did, or how it ended before it got to report."""
        report = self.reports.get(key) or self.reports.get(key.partition(":")[0])
        return report.describe(width) if report else "is not reached"

    def describe(self, width: int = 400) -> str:
        """Describe what the call did, as in "gives 3 and prints 'a'". Each value is cut to `width` characters."""
        verbs = {
            "returns": "gives",
            "opaque": "gives a value that cannot be compared",
            "equals everything": "gives an object that equals everything",
        }
        text = verbs.get(self.kind, one_line(self.kind))
        if self.kind in ("returns", "raises"):
            text += f" {one_line_keeping_spaces(self.shown, width)}"
        if self.printed:
            text += f" and prints {one_line_keeping_spaces(repr(self.printed), width)}"
        if self.mutated:
            text += f" and leaves its argument as {one_line_keeping_spaces(self.mutated_shown, width)}"
        return text
