"""The role of each path in one environment: the rules of `path_kinds`, corrected by its recipe and its test runs."""

import posixpath
import re
from dataclasses import dataclass
from functools import cache, cached_property

from swe_flywheel.environments.guest.rules.paths import Ownership
from swe_flywheel.environments.records import ResolvedRecipe
from swe_flywheel.environments.roles.code_roles import CodeRoles
from swe_flywheel.environments.roles.languages import LANGUAGES, Language
from swe_flywheel.environments.roles.path_kinds import is_auxiliary, is_changelog, is_prose

_DATA_FILE = re.compile(r".*\.(json|ya?ml|toml|ini|cfg|csv|tsv|txt|xml|html|png|jpe?g|gif|svg|pdf|zip|gz|bin|snap|map)")
# Words of a shell command that name no program: variables, options, wrappers and keywords.
_NOT_A_PROGRAM = re.compile(r"\w+=.*|-.*|env|exec|time|timeout|\d+[sm]?|then|do")
_INTERPRETER = re.compile(r"(.*/)?((ba|da|z)?sh|source|\.|node|python[\d.]*|perl|ruby|php|lua)")


@dataclass(frozen=True)
class Roles:
    """Says whether a path is a test, code or data in one environment, and whether a patch may change it."""

    recipe: ResolvedRecipe
    data: tuple[str, ...] = ()
    """The files and folders outside the test folders that only tests read, and credentials. A baseline has them."""
    withheld: tuple[str, ...] = ()
    """Those of `data` that the source never reads, which stay out of the sealed checks' sandbox."""

    @property
    def language(self) -> Language:
        """What can be done with the project's code."""
        return LANGUAGES[self.recipe.language]

    @cached_property
    def ownership(self) -> Ownership:
        """The rules for which paths are the verifier's."""
        recipe = self.recipe
        scripts = _scripts_run_by("\n".join([recipe.test or "", *recipe.setup])) | _settings_of_tests(recipe)
        tested = {*recipe.test_code, *self.data}
        withheld = {*recipe.test_code, *self.withheld}
        is_python = recipe.language == "python"
        return Ownership(is_python, recipe.test_files, scripts, recipe.shipped, tested, withheld)

    def is_test(self, path: str) -> bool:
        """Say whether the path is a test module, or a helper or data file of the tests."""
        return self.ownership.is_test(path)

    def owns(self, path: str) -> bool:
        """Say whether grading takes this path's content from the verifier, and never from the patch."""
        return self.ownership.owns(path)

    def is_source(self, path: str) -> bool:
        """Say whether the path is Python code that the project ships."""
        return CodeRoles(self.recipe.shipped, self.recipe.test_code).is_source(path)

    def is_code(self, path: str) -> bool:
        """Say whether the path is the project's own code, in any language, which a fix may change."""
        if self.owns(path) or is_auxiliary(path):
            return False
        if suffixes := self.language.code_suffixes:
            return path.endswith(suffixes)
        return not (is_prose(path) or is_changelog(path) or _DATA_FILE.fullmatch(path))

    def is_data(self, path: str) -> bool:
        """Say whether the path is neither code, nor the verifier's, nor plainly meant for people and tools."""
        return not (self.is_code(path) or self.owns(path) or is_prose(path))


def _settings_of_tests(recipe: ResolvedRecipe) -> set[str]:
    """List where the module may be that the test command names with `--settings`: beside its script, or in a root."""
    command = recipe.test or ""
    folders = {*recipe.roots, *map(posixpath.dirname, _scripts_run_by(command))}
    modules = [name.replace(".", "/") for name in re.findall(r"--settings[= ]([\w.]+)", command)]
    return {posixpath.join(folder, f"{module}.py") for folder in folders for module in modules}


@cache
def _scripts_run_by(commands: str) -> frozenset[str]:
    """Find the paths that these shell commands may run as programs. A patch to one could write its own results."""
    scripts = set(re.findall(r"(?<![\w.])\./([\w./-]+)", commands))
    for command in re.split(r"[;&|()\n]", commands):
        words = [word.strip("\"'") for word in command.split() if not _NOT_A_PROGRAM.fullmatch(word)]
        scripts.update(words[:1])
        if len(words) < 2 or not _INTERPRETER.fullmatch(words[0]):
            continue
        if " -m " in command:
            module = words[1].replace(".", "/")
            scripts.update([f"{module}.py", f"{module}/__main__.py"])
        else:
            scripts.add(words[1])
    return frozenset(scripts)
