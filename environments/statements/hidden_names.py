"""Keeping the names of hidden tests out of a statement. Pure.

A name gets into an error or a value by many routes: a temporary folder, `request.node.name`, a local class's qualified
name, a commit message. So the text is searched for the name in each form that it takes, whatever the route.
"""

import re
from collections.abc import Iterable

from swe_flywheel.environments.analysis.syntax import definitions
from swe_flywheel.environments.files.trees import Tree, changes_between, content
from swe_flywheel.environments.roles.recipe_roles import Roles

_STAND_IN = "reproduce"  # What an excerpt of a test is called.
_FOLDER_LENGTH = 30
"""pytest cuts a test's name to this for `tmp_path`."""
_SHORTEST_PIECE = 5
_TEMPORARY = re.compile(r"(?<=/pytest-)\d+/[\w.-]+")
_BESIDE_A_CUT = re.compile(r"(?<=\.\.\.)\w+|\b\w++(?=\.\.\.)")


class HiddenNames:
    def __init__(self, start: Tree, gold: Tree, roles: Roles, targets: Iterable[str]) -> None:
        """`targets` are tests' ids, or the places where they are written."""
        targets = list(targets)
        names = {
            part for test in targets for part in (test.partition("[")[0] if roles.python else test).split("::")[1:]
        }
        names.update(test for test in targets if "::" not in test)
        for path in filter(roles.is_test, changes_between(start, gold)):
            old, new = ({found.name for found in definitions(content(tree, path))} for tree in (start, gold))
            written = [*(name.rpartition(".")[2] for name in new - old), *[_stem(path)] * (path not in start)]
            names.update(name for name in written if name.startswith("test"))
        # The project's own code may use the same name, and the statement has to be able to say it.
        code = b"\n".join(file.data for path, file in gold.items() if roles.is_code(path))
        words = {
            name for name in names if re.fullmatch(r"\w+", name) and re.search(r"_|[a-z][A-Z]|^test(?!s?$|ing$)", name)
        }
        words = {name for name in words if name.encode() not in code or not re.search(rb"\b%b\b" % name.encode(), code)}
        self._titles = sorted(name for name in names - words if name and not roles.python)
        self._spelled = [re.sub(r"\W", "_", test.rpartition("::")[2]) for test in {*targets, *words}] if words else []
        forms = sorted({form for name in words for form in (name, name[:_FOLDER_LENGTH])}, key=len, reverse=True)
        # In any letter case, and with anything in the place of an underscore, as a slug has it.
        spellings = "|".join(form.replace("_", "[_-]") for form in forms) or r"(?!)"
        self._name = re.compile(rf"(?<![a-z])(?:{spellings})(?![a-z])|(?<![a-z])(?:{_cut(forms)})\w*", re.I)

    def masked(self, text: str) -> str:
        text = _BESIDE_A_CUT.sub(lambda found: "" if self._is_piece(found[0]) else found[0], text)
        return self._name.sub(_STAND_IN, _TEMPORARY.sub(f"0/{_STAND_IN}0", text))

    def masked_with_titles(self, text: str) -> str:
        """For a test's own code and errors. Outside pytest a name may be a sentence, which prose is free to share."""
        for title in self._titles:
            text = re.sub(rf"""(?<=['"`]){re.escape(title)}(?=['"`]\s*,)""", _STAND_IN, text)
            text = text.replace(title, _STAND_IN) if title.count(" ") > 1 else text
        return self.masked(text)

    def _is_piece(self, word: str) -> bool:
        """Of a name that a long value's `...` cut."""
        piece = word.rstrip("0123456789")
        is_marked = "_" in piece or piece != word
        return len(piece) >= _SHORTEST_PIECE and is_marked and any(piece in name for name in self._spelled)


def _cut(forms: list[str]) -> str:
    return "|".join(form for form in forms if len(form) == _FOLDER_LENGTH) or r"(?!)"


def _stem(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(".py") if path.endswith(".py") else ""
