"""A small package whose commit mends a crash, with a right and a wrong patch for it.

The wrong one mends the crash too, but drops the 3 of "3 bears". Each test guards that in a way of its own.
"""

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.verifiers.rollouts.submissions import grade_patch
from tests.helpers import mine_into, only_case, open_home, patch_of
from tests.repositories import commit, text

SOURCE = "names/__init__.py"
BROKEN = 'def initials(name):\n    return "".join(word[0].upper() for word in name.split(" "))\n'
RIGHT = {SOURCE: ('name.split(" ")', 'name.split(" ") if word')}
WRONG = {SOURCE: ('name.split(" ")', 'name.split(" ") if word.isalpha()')}
TESTS = 'from names import initials\n\n\ndef test_plain():\n    assert initials("ab cd") == "AC"\n'
TARGET = '\n\ndef test_two_spaces():\n    assert initials("ab  cd") == "AC"\n'
GUARD = 'from names import initials\n\n\ndef test_digit():\n    assert initials("3 bears") == "3B"\n'


def repository(root, files=(), target=TARGET, more=()):
    """`files` are in both commits, and `more` in the second."""
    first = {SOURCE: BROKEN, "tests/test_names.py": TESTS} | dict(files)
    commit(root, "Begin", first)
    fixed = text(first[SOURCE]).replace('name.split(" ")', "name.split()")
    commit(root, "Allow several spaces", {SOURCE: fixed, "tests/test_names.py": TESTS + target} | dict(more))
    return root


class Mined:
    def __init__(self, folder, files=(), target=TARGET, more=(), recipe=None, **settings):
        self.source = repository(folder / "names", files, target, more)
        self.home = open_home(folder / "home", **settings)
        self.result = mine_into(self.home, self.source, kinds=["commit"], recipe=recipe)

    @property
    def case(self):
        return only_case(self.home)

    @property
    def guards(self):
        return self.case.pass_to_pass(self.home)

    def grade(self, *edits, home=None, quick=False):
        """As `flywheel grade` does, with the stored results."""
        patch = patch_of(starting_tree(self.home, self.case.task), *edits)
        return grade_patch(home or self.home, self.case, patch, "", cache=True, quick=quick)

    def verdict(self, *edits, **options):
        return self.grade(*edits, **options)["verdict"]
