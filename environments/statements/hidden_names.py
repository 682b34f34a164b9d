"""Keeping the names of hidden tests out of a statement.

A name gets into an error or a value in many ways: a temporary folder, `request.node.name`, a local class's qualified
name, a commit message. So the text is searched for the name in each form that it takes, however it got there.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.roles.recipe_roles import Roles

_STAND_IN = "reproduce"
"""What replaces a hidden name. An excerpt of a test is called this too."""
_TMP_PATH_LENGTH = 30
"""pytest cuts a test's name to this length for `tmp_path`."""
_SHORTEST_FRAGMENT = 5
_TMP_PATH = re.compile(r"(?<=/pytest-)\d+/[\w.-]+")
_BESIDE_ELLIPSIS = re.compile(r"(?<=\.\.\.)\w+|\b\w++(?=\.\.\.)")
_UNLIKE_A_WORD = re.compile(r"_|[a-z][A-Z]|^test(?!s?$|ing$)")
_MATCHES_NOTHING = r"(?!)"


class HiddenNames:
    """Masks the names of a task's target tests, and of any tests that its commit adds."""

    def __init__(self, start: Tree, gold: Tree, roles: Roles, targets: Sequence[str]) -> None:
        """`targets` are the ids of tests, or the `path::name` where they are written."""
        names = set(_names_of_new_tests(start, gold, roles))
        for test in map(TestId, targets):
            if not test.titles:
                names.add(str(test))
            names.update(test.titles if roles.language.tests_have_titles else test.names)
        identifiers = _maskable_identifiers(names, gold, roles)
        self._pattern = _pattern_of(identifiers)
        self._titles = sorted(filter(None, names - identifiers)) if roles.language.tests_have_titles else []
        self._slugs = [_slug(name) for name in {*targets, *identifiers}] if identifiers else []

    def mask(self, text: str) -> str:
        """Replace each hidden name in a text, in any spelling, and drop the fragments of one beside a `...`."""
        text = _BESIDE_ELLIPSIS.sub(lambda word: "" if self._is_fragment(word[0]) else word[0], text)
        text = _TMP_PATH.sub(f"0/{_STAND_IN}0", text)
        return self._pattern.sub(_STAND_IN, text)

    def mask_with_titles(self, text: str) -> str:
        """Mask a test's own code or error, including titles such as the one in `it('doubles a number', ...)`.

        A title may be an ordinary sentence, which the statement's prose is free to share, so `mask` leaves it alone.
        Here, one of three words or more is replaced anywhere, and a shorter one only as a quoted first argument.
        """
        for title in self._titles:
            text = re.sub(rf"""(?<=['"`]){re.escape(title)}(?=['"`]\s*,)""", _STAND_IN, text)
            if title.count(" ") > 1:
                text = text.replace(title, _STAND_IN)
        return self.mask(text)

    def _is_fragment(self, word: str) -> bool:
        """Tell whether a word is what is left of a hidden name after a long value was shortened."""
        fragment = word.rstrip("0123456789")
        is_distinctive = len(fragment) >= _SHORTEST_FRAGMENT and ("_" in fragment or fragment != word)
        return is_distinctive and any(fragment in slug for slug in self._slugs)


def _names_of_new_tests(start: Tree, gold: Tree, roles: Roles) -> Iterator[str]:
    """Yield the names of the Python test functions and test modules that gold has and the starting tree lacks."""
    for path in filter(roles.is_test, changes_between(start, gold)):
        old = {function.name for function in definitions(content(start, path))}
        names = [function.node.name for function in definitions(content(gold, path)) if function.name not in old]
        if path not in start and path.endswith(".py"):
            names.append(path.rpartition("/")[2].removesuffix(".py"))
        yield from (name for name in names if name.startswith("test"))


def _maskable_identifiers(names: set[str], gold: Tree, roles: Roles) -> set[str]:
    """Select the names that are identifiers and no ordinary words, unless the project's own code uses them too.

    The statement has to be able to name the project's code.
    """
    code = b"\n".join(file.data for path, file in gold.items() if roles.is_code(path))

    def is_in_code(name: str) -> bool:
        return name.encode() in code and bool(re.search(rb"\b%b\b" % name.encode(), code))

    return {
        name for name in names if re.fullmatch(r"\w+", name) and _UNLIKE_A_WORD.search(name) and not is_in_code(name)
    }


def _pattern_of(identifiers: Collection[str]) -> re.Pattern[str]:
    """Match these names in any letter case, with hyphens for underscores as in a slug, and as `tmp_path` cuts them."""
    forms = sorted({form for name in identifiers for form in (name, name[:_TMP_PATH_LENGTH])}, key=len, reverse=True)
    whole = "|".join(form.replace("_", "[_-]") for form in forms) or _MATCHES_NOTHING
    cut = "|".join(form for form in forms if len(form) == _TMP_PATH_LENGTH) or _MATCHES_NOTHING
    return re.compile(rf"(?<![a-z])(?:{whole})(?![a-z])|(?<![a-z])(?:{cut})\w*", re.I)


def _slug(test: str) -> str:
    """Spell the last part of a test's id with word characters only, as the name of its temporary folder does."""
    return re.sub(r"\W", "_", TestId(test).last_part)
