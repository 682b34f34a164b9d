"""What each path is to one environment: `layout`, and what its language and recipe add."""

import re
from fnmatch import fnmatch
from functools import cache
from typing import NamedTuple

from swe_flywheel.environments import layout
from swe_flywheel.environments.records import Declaration

_RUNNER_FILE = re.compile(
    r"package(-lock)?\.json|\.(mocharc|babelrc|swcrc).*|(jest|vite|vitest|babel)[.-](config|setup|workspace).*"
    r"|setupTests\..*|tsconfig.*\.json|(GNU)?[Mm]akefile|Cargo\.toml|build\.rs|go\.(mod|sum)|pom\.xml|build\.gradle.*"
    r"|Rakefile|\.rspec|phpunit\.xml.*|CMakeLists\.txt"
)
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
        patterns = self.recipe.test_files
        return layout.is_test(path) or any(fnmatch(path, one) or fnmatch(path, f"{one}/*") for one in patterns)

    def owns(self, path: str) -> bool:
        """In grading, this path's content comes from the verifier and never from the patch."""
        if layout.belongs_to_verifier(path) or self.is_test(path):
            return True
        # A script that the recipe runs would otherwise let a patch write its own results.
        runs_it = path in _scripts_of("\n".join([self.recipe.test or "", *self.recipe.setup]))
        return runs_it or (not self.python and bool(_RUNNER_FILE.fullmatch(path.rpartition("/")[2])))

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
