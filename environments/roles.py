"""What each path is to one environment: `layout`, and what its language and recipe add."""

import re
from functools import cache
from typing import NamedTuple

from swe_flywheel.environments import layout
from swe_flywheel.environments.guest.portable import paths
from swe_flywheel.environments.records import Declaration

_DATA = re.compile(r".*\.(json|ya?ml|toml|ini|cfg|csv|tsv|txt|xml|html|png|jpe?g|gif|svg|pdf|zip|gz|bin|snap|map)")
_PRELUDE = re.compile(r"\w+=.*|-.*|env|exec|time|timeout|\d+[sm]?|then|do")
_INTERPRETER = re.compile(r"(.*/)?((ba|da|z)?sh|source|\.|node|python[\d.]*|perl|ruby|php|lua)")


class Roles(NamedTuple):
    recipe: Declaration

    @property
    def python(self) -> bool:
        """pytest runs the tests, so calls can be recorded and sealed."""
        return self.recipe.runner == "pytest"

    def is_test(self, path: str) -> bool:
        return paths.is_test_among(path, self.recipe.test_files)

    def owns(self, path: str) -> bool:
        """In grading, this path's content comes from the verifier and never from the patch."""
        return paths.is_owned(path, self.recipe.test_files, self.scripts, self.python)

    @property
    def scripts(self) -> frozenset[str]:
        """Those that the recipe runs. A patch to one could write its own results."""
        return _scripts_of("\n".join([self.recipe.test or "", *self.recipe.setup]))

    def is_code(self, path: str) -> bool:
        if self.owns(path) or layout.is_aside(path):
            return False
        if self.python:
            return path.endswith((".py", *layout.COMPILED))
        return not (layout.is_prose(path) or layout.is_changelog(path) or _DATA.fullmatch(path))

    def is_data(self, path: str) -> bool:
        """Neither code, nor the verifier's, nor plainly meant for people and tools."""
        return not (self.is_code(path) or self.owns(path) or layout.is_prose(path))


@cache
def _scripts_of(commands: str) -> frozenset[str]:
    """The paths that these shell commands may run as programs."""
    found = set(re.findall(r"(?<![\w.])\./([\w./-]+)", commands))
    for command in re.split(r"[;&|()\n]", commands):
        words = [word.strip("\"'") for word in command.split() if not _PRELUDE.fullmatch(word)]
        found.update(words[:1])
        if len(words) > 1 and _INTERPRETER.fullmatch(words[0]):
            module = words[1].replace(".", "/")
            found.update([f"{module}.py", f"{module}/__main__.py"] if " -m " in command else [words[1]])
    return frozenset(found)
