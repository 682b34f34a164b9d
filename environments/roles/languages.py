"""What we can do with each programming language, whichever runner runs its tests."""

from typing import NamedTuple

from swe_flywheel.environments.records import LanguageName
from swe_flywheel.environments.roles.path_kinds import COMPILED_SUFFIXES


class Language(NamedTuple):
    """What the layers above may assume of a project's code. The defaults are those of a language we know nothing of."""

    can_parse: bool = False
    """Source and tests can be parsed, and so mutated, rewritten and searched for definitions."""
    can_call: bool = False
    """Functions can be called without the tests, which sealed checks and the oracle need."""
    prebuilt: bool = False
    """The build puts all dependencies in `/env` and compiles extensions once.

    Otherwise downloads such as `node_modules` are linked into the tree, and the test command does the compiling.
    """
    tests_have_titles: bool = True
    """A test is named by free text, which may hold brackets, and not by an identifier with parameters."""
    code_suffixes: tuple[str, ...] = ()
    """The suffixes of code files. With none, every file that is neither prose nor data counts as code."""
    fence: str = ""
    """The tag of a Markdown code block."""


LANGUAGES: dict[LanguageName, Language] = {
    "python": Language(
        can_parse=True,
        can_call=True,
        prebuilt=True,
        tests_have_titles=False,
        code_suffixes=(".py", *COMPILED_SUFFIXES),
        fence="python",
    ),
    "javascript": Language(),
    "unknown": Language(),
}
