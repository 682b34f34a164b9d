"""Reads the lists of Python requirements that a project keeps for any tool, without running any of its code."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from swe_flywheel.environments.analysis.syntax import Function, nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import content

_REQUIREMENTS_FILE = re.compile(r"([^/]+/)?[^/]*requirements[^/]*\.(txt|in|pip)|requirements/[^/]+\.(txt|in|pip)")
_FILE_SUFFIXES = (".txt", ".in", ".pip", ".toml", ".lock", ".whl", ".zip", ".tar.gz")
_PATH_OPTIONS = ("-r", "-c", "-e", "-f", "--requirement", "--constraint", "--editable", "--find-links", "--group")
"""The options of pip whose value is not a requirement."""
_INSTALL_SCRIPT = re.compile(
    r"\.github/(workflows|actions)/.+|\.(travis|gitlab-ci)\.yml|\.circleci/config\.yml|Makefile|Jenkinsfile"
    r"|(azure|bitbucket)-pipelines\.yml|(docker/)?Dockerfile[^/]*"
)
_FOR_ANY_PYTHON = re.compile(r"^((\S*[{,])?py3?([,}]\S*)?|py\{(\S*,)?3(,\S*)?\}):\s+")
"""A condition of tox's that holds for every Python 3, such as `py3:` or `py{3,38}:`."""
_CONDITIONAL_LINE = re.compile(r"([\w{},!.-]+):\s+(.*)")
_OWN_EXTRAS = re.compile(r"""\s*(?:(?:-e|--editable)[\s=]*)?["']?(?:file:)?\.\.?/?\[([^\]]*)\]""")
"""A line that installs the project itself with some of its extras, such as `-e .[socks,zstd]`."""
_SOME_OF_TOX = "some of tox's environments"
RUNTIME_TITLE = "requirements.txt"
"""The title of the project's own dependencies, in whichever file they are."""

_Groups = Mapping[str, list[object]]
"""The lines of each extra and dependency group, by its name."""


class RequirementList(NamedTuple):
    """One of a project's lists of requirements."""

    title: str
    """The name of its extra, group, session or file, from which its purpose can be guessed."""
    lines: list[object]
    """As written: requirements, pip's options, comments, and whatever else the file had there."""


def parse_requirements(lines: Iterable[object]) -> Iterator[Requirement]:
    """Yield the lines that name a package on an index, parsed. Options, URLs and names of files are skipped."""
    for line in lines:
        try:
            requirement = Requirement(re.split(r"\s+(#|--hash|\\)", str(line).strip())[0])
        except InvalidRequirement:
            continue
        # A file's name is a valid package name too, and is not meant as one.
        if not (requirement.url or requirement.name.endswith(_FILE_SUFFIXES)):
            yield requirement


def names_in(lines: Iterable[object]) -> set[str]:
    """Return the canonical names of the packages that the lines take from an index."""
    return {canonicalize_name(requirement.name) for requirement in parse_requirements(lines)}


def requirement_lists(tree: Tree) -> Iterator[RequirementList]:
    """Yield the lists in `pyproject.toml`, `setup.cfg`, `setup.py`, tox, nox, `Pipfile` and requirements files.

    The dependencies that installing the project itself brings in are mostly left out.
    """
    pyproject = read_toml(content(tree, "pyproject.toml"))
    setup_cfg = read_ini(content(tree, "setup.cfg"))
    pipfile = read_toml(content(tree, "Pipfile"))
    groups = _pyproject_groups(pyproject)
    groups |= {title: text.splitlines() for title, text in dig(setup_cfg, "options.extras_require").items()}
    for title, lines in groups.items():
        yield RequirementList(title, lines)
    yield from _tool_lists(pyproject)
    yield RequirementList("tests", _as_lines(dig(setup_cfg, "options").get("tests_require")))
    yield from _setup_py_lists(tree)
    yield RequirementList(RUNTIME_TITLE, list(dig(pipfile, "packages")))
    yield RequirementList("dev", list(dig(pipfile, "dev-packages")))
    for title, lines in (*_tox_lists(tree, pyproject, groups), *_nox_lists(tree), *_requirements_files(tree)):
        extras = " ".join(match[1] for line in lines if (match := _OWN_EXTRAS.match(str(line))))
        yield RequirementList(title, lines + _lines_of_groups(groups, extras))


def install_scripts(tree: Tree) -> Iterator[str]:
    """Yield the text of each file in which CI, make or Docker may install packages, with continued lines joined."""
    for path in filter(_INSTALL_SCRIPT.fullmatch, tree):
        yield re.sub(r"\\\r?\n", " ", content(tree, path).decode(errors="replace"))


def _as_lines(value: object) -> list[object]:
    """Return a setting that is a list or a text as its lines. Anything else has none."""
    if isinstance(value, str):
        return list(value.splitlines())
    return value if isinstance(value, list) else []


def _pyproject_groups(pyproject: dict[str, Any]) -> dict[str, list[object]]:
    """Return the extras and dependency groups, with each one that another includes written out there."""
    groups = dig(pyproject, "project", "optional-dependencies") | dig(pyproject, "dependency-groups")
    project_name = re.escape(str(dig(pyproject, "project").get("name", "")))

    def expand(title: str, including: frozenset[str]) -> Iterator[object]:
        if title in including:
            return
        for line in _as_lines(groups.get(title)):
            # A group includes others as `project[a,b]` or as `{include-group = "a"}`.
            extras = re.fullmatch(rf"{project_name}\[(.*)\]", str(line))
            included = re.findall(r"[\w-]+", extras[1]) if extras else list(map(str, dig(line).values()))
            if not included:
                yield line
            for other in included:
                yield from expand(other, including | {title})

    return {title: list(expand(title, frozenset())) for title in groups}


def _tool_lists(pyproject: dict[str, Any]) -> Iterator[RequirementList]:
    """Yield the lists that `pyproject.toml` has for Poetry, uv, PDM, Flit and Hatch."""
    tool, poetry = dig(pyproject, "tool"), dig(pyproject, "tool", "poetry")
    if "build-system" not in pyproject or dig(tool, "uv").get("package") is False:  # It may never be installed.
        yield RequirementList(RUNTIME_TITLE, _as_lines(dig(pyproject, "project").get("dependencies")))
    yield RequirementList(RUNTIME_TITLE, _poetry_lines(dig(poetry, "dependencies")))
    yield RequirementList("dev", _poetry_lines(dig(poetry, "dev-dependencies")))
    for title, group in dig(poetry, "group").items():
        yield RequirementList(title, _poetry_lines(dig(group, "dependencies")))
    yield RequirementList("dev", _as_lines(dig(tool, "uv").get("dev-dependencies")))
    for table in (dig(tool, "pdm", "dev-dependencies"), dig(tool, "flit", "metadata", "requires-extra")):
        for title, lines in table.items():
            yield RequirementList(title, _as_lines(lines))
    for title, environment in dig(tool, "hatch", "envs").items():
        values = (dig(environment).get(key) for key in ("dependencies", "extra-dependencies"))
        yield RequirementList(title, [line for value in values for line in _as_lines(value)])


def _poetry_lines(table: dict[str, Any]) -> list[object]:
    """Write a table of Poetry's as requirements, without those that are conditional or do not come from an index."""
    lines: list[object] = []
    for name, entry in table.items():
        if name != "python" and not dig(entry).keys() & {"optional", "path", "git", "url", "markers", "python"}:
            constraint = entry if isinstance(entry, str) else dig(entry).get("version", "*")
            lines.append(name + poetry_specifier(str(constraint)))
    return lines


def poetry_specifier(constraint: str) -> str:
    """Translate a version constraint of Poetry's into the standard notation.

    Of alternatives, only the first version is kept, as a lower bound.
    """
    if "|" in constraint:
        lowest = re.search(r"\d+(\.\d+)*", constraint)
        return f">={lowest[0]}" if lowest else ""
    clauses = []
    for operator, version in re.findall(r"([\^~<>=!]*)\s*(\d[\w.*]*)", constraint):
        if operator in ("^", "~"):
            clauses += [f">={version}", f"<{_upper_bound(operator, version)}"]
        elif operator in ("", "="):
            clauses.append(f"=={version}")
        else:
            clauses.append(operator + version)
    return ",".join(clauses)


def _upper_bound(operator: str, version: str) -> str:
    """Return the first version that is excluded: `^` fixes the first number that is not zero, and `~` the second."""
    numbers = [int(part) for part in re.findall(r"\d+", version)][:3]
    last = len(numbers) - 1
    fixed = next((index for index, number in enumerate(numbers) if number), last) if operator == "^" else min(1, last)
    return ".".join(map(str, [*numbers[:fixed], numbers[fixed] + 1]))


def _setup_py_lists(tree: Tree) -> Iterator[RequirementList]:
    """Yield the literal lists in `setup.py` that stand under a keyword, a variable or a dictionary's key."""
    titled: list[tuple[str, ast.expr]] = []
    for node in nodes(content(tree, "setup.py")):
        if isinstance(node, ast.keyword) and node.arg == "tests_require":
            titled.append((node.arg, node.value))
        elif isinstance(node, ast.Assign) and re.search("require|deps", ast.unparse(node.targets[0]).lower()):
            titled.append((ast.unparse(node.targets[0]), node.value))
        elif isinstance(node, ast.keyword) and node.arg == "extras_require" and isinstance(node.value, ast.Dict):
            pairs = zip(node.value.keys, node.value.values, strict=True)
            titled += [(ast.unparse(key), value) for key, value in pairs if key]
    for title, value in titled:
        if isinstance(value, ast.List | ast.Tuple):
            yield RequirementList(title, [item.value for item in value.elts if isinstance(item, ast.Constant)])


def tox_environment(tree: Tree, pyproject: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that all of tox's test environments start from, from the first file that has any."""
    tox = dig(pyproject, "tool", "tox")
    ini_texts = [content(tree, "tox.ini"), content(tree, "setup.cfg"), str(tox.get("legacy_tox_ini", "")).encode()]
    tables = [dig(read_ini(text), "testenv") for text in ini_texts]
    tables += [dig(tox, "env_run_base"), dig(read_toml(content(tree, "tox.toml")), "env_run_base")]
    return next(filter(None, tables), {})


def _tox_lists(tree: Tree, pyproject: dict[str, Any], groups: _Groups) -> Iterator[RequirementList]:
    """Yield tox's `deps`, the bare names of those that have a condition, and the extras and groups that it installs."""
    settings = tox_environment(tree, pyproject)
    lines = [str(line).replace("{toxinidir}/", "").strip() for line in _as_lines(settings.get("deps"))]
    lines = [_FOR_ANY_PYTHON.sub("", line) for line in lines]
    conditional = {line: match for line in lines if (match := _CONDITIONAL_LINE.match(line))}
    unconditional = [line for line in lines if line not in conditional]
    yield RequirementList("testenv", list(_expand_includes(tree, "", unconditional, frozenset())))
    for condition, line in (match.groups() for match in conditional.values()):
        is_index_option = line.startswith(("-i", "-f", "--"))
        if "://" not in line and not is_index_option:
            yield RequirementList(_SOME_OF_TOX, [re.split("[<>=~]", line)[0]])
        # Where only a variant takes a package from a URL, as to try its next release, the others use the index.
        elif is_index_option or re.match(r"py[\d{]", condition):
            yield RequirementList(_SOME_OF_TOX, [line])
    titles = [*_as_lines(settings.get("extras")), *_as_lines(settings.get("dependency_groups"))]
    yield RequirementList("testenv", _lines_of_groups(groups, " ".join(map(str, titles))))


def _nox_lists(tree: Tree) -> Iterator[RequirementList]:
    """Yield what each function of `noxfile.py` installs, with its requirements files written out."""
    for session in nodes(content(tree, "noxfile.py")):
        if not isinstance(session, Function):
            continue
        calls = [node for node in ast.walk(session) if isinstance(node, ast.Call)]
        arguments = [argument for call in calls if ast.unparse(call.func).endswith("install") for argument in call.args]
        words = [str(argument.value) for argument in arguments if isinstance(argument, ast.Constant)]
        lines: list[object] = []
        for previous, word in pairwise(["", *words]):
            if word in tree:
                lines += _read_requirements_file(tree, word)
            elif previous not in _PATH_OPTIONS or "://" in word or _OWN_EXTRAS.match(word):
                lines.append(word)
        yield RequirementList(session.name, lines)


def _lines_of_groups(groups: _Groups, titles: str) -> list[object]:
    """Return the lines of every group whose name is a word of `titles`."""
    return [line for title in re.findall(r"[\w-]+", titles) for line in groups.get(title, ())]


def _requirements_files(tree: Tree) -> Iterator[RequirementList]:
    for path in filter(_REQUIREMENTS_FILE.fullmatch, tree):
        # Beside its input, a compiled list only adds the dependencies of the dependencies, and the index.
        if path.endswith(".txt") and f"{path.removesuffix('.txt')}.in" in tree:
            continue
        compiled = _read_requirements_file(tree, f"{path.removesuffix('.in')}.txt") if path.endswith(".in") else []
        index_options = [line for line in compiled if line.startswith(("--index-url", "--extra-index-url", "--find-"))]
        yield RequirementList(path, [*_read_requirements_file(tree, path), *index_options])


def _read_requirements_file(tree: Tree, path: str, including: frozenset[str] = frozenset()) -> list[str]:
    """Return a file's lines, with those of the files that it includes. `including` are the files that led here."""
    if path in including:
        return []
    data = content(tree, path)
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return _expand_includes(tree, posixpath.dirname(path), text.splitlines(), including | {path})


def _expand_includes(tree: Tree, folder: str, lines: Iterable[str], including: frozenset[str]) -> list[str]:
    """Replace each `-r FILE` by the lines of that file, whose path is relative to `folder`."""
    expanded = []
    for line in lines:
        if include := re.match(r"\s*(?:-r|--requirement)[\s=]*(\S+)", line):
            path = posixpath.normpath(posixpath.join(folder, include[1]))
            expanded += _read_requirements_file(tree, path, including)
        else:
            expanded.append(line)
    return expanded
