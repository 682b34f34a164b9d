"""What each path is to one environment: `layout`, and what its language, its recipe and its tests' runs add."""

import re
from dataclasses import dataclass
from functools import cache, cached_property

from swe_flywheel.environments.guest.rules import paths
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles import path_kinds as layout
from swe_flywheel.environments.roles.code_roles import CodeRoles

_DATA = re.compile(r".*\.(json|ya?ml|toml|ini|cfg|csv|tsv|txt|xml|html|png|jpe?g|gif|svg|pdf|zip|gz|bin|snap|map)")
_PRELUDE = re.compile(r"\w+=.*|-.*|env|exec|time|timeout|\d+[sm]?|then|do")
_INTERPRETER = re.compile(r"(.*/)?((ba|da|z)?sh|source|\.|node|python[\d.]*|perl|ruby|php|lua)")


@dataclass(frozen=True)
class Roles:
    recipe: ResolvedRecipe
    data: tuple[str, ...] = ()
    """The files and folders outside the test folders that only tests read, and credentials. A baseline has them."""
    withheld: tuple[str, ...] = ()

    @property
    def python(self) -> bool:
        """pytest runs the tests, so calls can be recorded and sealed."""
        return self.recipe.runner == "pytest"

    @cached_property
    def ownership(self) -> paths.Ownership:
        recipe = self.recipe
        scripts = _scripts_of("\n".join([recipe.test or "", *recipe.setup]))
        tested, withheld = ({*recipe.test_code, *found} for found in (self.data, self.withheld))
        return paths.Ownership(self.python, recipe.test_files, scripts, recipe.shipped, tested, withheld)

    def is_test(self, path: str) -> bool:
        return self.ownership.is_test(path)

    def owns(self, path: str) -> bool:
        """In grading, this path's content comes from the verifier and never from the patch."""
        return self.ownership.owns(path)

    def is_source(self, path: str) -> bool:
        """Python code that the project ships."""
        return CodeRoles(self.recipe.shipped, self.recipe.test_code).is_source(path)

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
    """The paths that these shell commands may run as programs. A patch to one could write its own results."""
    found = set(re.findall(r"(?<![\w.])\./([\w./-]+)", commands))
    for command in re.split(r"[;&|()\n]", commands):
        words = [word.strip("\"'") for word in command.split() if not _PRELUDE.fullmatch(word)]
        found.update(words[:1])
        if len(words) > 1 and _INTERPRETER.fullmatch(words[0]):
            module = words[1].replace(".", "/")
            found.update([f"{module}.py", f"{module}/__main__.py"] if " -m " in command else [words[1]])
    return frozenset(found)
