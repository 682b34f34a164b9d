"""The id of a test, and its parts."""

from __future__ import annotations

SEPARATOR = "::"
LABELS = "{labels}"
"""In the command of a project's own runner, this word stands for the dotted names of the test modules to run."""


class TestId(str):
    """A test's id as pytest writes it: `path::Class::function[parameters]`. Other runners' ids take the same form.

    It is a string, so it is stored, compared and sent to a sandbox as one. A bare path is the id of a whole file.
    """

    __slots__ = ()
    __test__ = False  # pytest would otherwise collect the class by its name.

    @classmethod
    def of(cls, path: str, *names: str) -> TestId:
        """Join a file's path and the names inside the file, outermost first."""
        return cls(SEPARATOR.join((path, *names)))

    @property
    def path(self) -> str:
        """The test's file."""
        return self.partition(SEPARATOR)[0]

    @property
    def in_file(self) -> str:
        """All that follows the path, parameters included. Empty for a whole file."""
        return self.partition(SEPARATOR)[2]

    @property
    def function(self) -> TestId:
        """The id without its parameters, which all cases of one test function share."""
        start = self.find(SEPARATOR) + 1  # A path may hold brackets too.
        return TestId(self[:start] + self[start:].partition("[")[0])

    @property
    def names(self) -> list[str]:
        """The enclosing classes and then the function, without parameters."""
        return self.function.split(SEPARATOR)[1:]

    @property
    def qualified_name(self) -> str:
        """The function's name within its module, such as `TestParser.test_empty`."""
        return ".".join(self.names)

    @property
    def titles(self) -> list[str]:
        """The parts after the path as they are, for runners whose titles are free text that may hold brackets."""
        return self.split(SEPARATOR)[1:]

    @property
    def last_part(self) -> str:
        """What follows the last separator, parameters included. For an id without one, the whole id."""
        return self.rpartition(SEPARATOR)[2]
