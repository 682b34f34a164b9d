"""The lists of Python requirements that a project keeps, each under its title, read without running any of it."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from swe_flywheel.environments.analysis.syntax import Function, nodes
from swe_flywheel.environments.files.config_files import dig, read_ini, read_toml
from swe_flywheel.environments.files.trees import Tree, content

Lists = Iterator[tuple[str, Iterable[Any]]]
_REQUIREMENTS_FILE = re.compile(r"([^/]+/)?[^/]*requirements[^/]*\.(txt|in|pip)|requirements/[^/]+\.(txt|in|pip)")
_FILE_ENDINGS = (".txt", ".in", ".pip", ".toml", ".lock", ".whl", ".zip", ".tar.gz")
_TAKES_A_PLACE = ("-r", "-c", "-e", "-f", "--requirement", "--constraint", "--editable", "--find-links", "--group")


def parsed(lines: Iterable[Any]) -> Iterator[Requirement]:
    """Those that name a package on an index. A file's name is a valid package name too, and is not meant as one."""
    for line in lines:
        try:
            requirement = Requirement(re.split(r"\s+(#|--hash|\\)", str(line).strip())[0])
        except InvalidRequirement:
            continue
        if not (requirement.url or requirement.name.endswith(_FILE_ENDINGS)):
            yield requirement


def requirement_lists(tree: Tree) -> Lists:
    pyproject, config = read_toml(content(tree, "pyproject.toml")), read_ini(content(tree, "setup.cfg"))
    groups = dict(_groups(pyproject)) | {t: s.splitlines() for t, s in dig(config, "options.extras_require").items()}
    yield from groups.items()
    yield from _tool_lists(pyproject)
    yield "tests", dig(config, "options").get("tests_require", "").splitlines()
    yield from _setup_lists(tree)
    yield from _tox_lists(tree, pyproject, groups)
    yield from _nox_lists(tree, groups)
    for section, title in (("packages", "requirements.txt"), ("dev-packages", "dev")):
        yield title, list(dig(read_toml(content(tree, "Pipfile")), section))
    for path in filter(_REQUIREMENTS_FILE.fullmatch, tree):
        # Beside its input, a compiled list only adds the dependencies of the dependencies, and the index.
        if not (path.endswith(".txt") and f"{path.removesuffix('.txt')}.in" in tree):
            compiled = _file_lines(tree, f"{path.removesuffix('.in')}.txt") if path.endswith(".in") else []
            yield path, [*_file_lines(tree, path), *(line for line in compiled if line.startswith("--index-url"))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else str(value).splitlines() if isinstance(value, str) else []


def _groups(pyproject: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    groups = dig(pyproject, "project", "optional-dependencies") | dig(pyproject, "dependency-groups")
    own = re.escape(str(dig(pyproject, "project").get("name", "")))

    def lines(title: str, seen: frozenset[str]) -> Iterator[Any]:
        for line in _listed(groups.get(title)) if title not in seen else ():
            extras = re.fullmatch(rf"{own}\[(.*)\]", str(line))
            included = re.findall(r"[\w-]+", extras[1]) if extras else list(map(str, dig(line).values()))
            yield from (found for name in included for found in lines(name, seen | {title})) if included else [line]

    return ((title, list(lines(title, frozenset()))) for title in groups)


def _tool_lists(pyproject: dict[str, Any]) -> Lists:
    tool, poetry = dig(pyproject, "tool"), dig(pyproject, "tool", "poetry")
    if "build-system" not in pyproject or dig(tool, "uv").get("package") is False:  # It may never be installed.
        yield "requirements.txt", _listed(dig(pyproject, "project").get("dependencies"))
    yield "requirements.txt", _poetry_lines(dig(poetry, "dependencies"))
    yield "dev", _poetry_lines(dig(poetry, "dev-dependencies"))
    yield from ((title, _poetry_lines(dig(group, "dependencies"))) for title, group in dig(poetry, "group").items())
    yield "dev", _listed(dig(tool, "uv").get("dev-dependencies"))
    for lists in (dig(tool, "pdm", "dev-dependencies"), dig(tool, "flit", "metadata", "requires-extra")):
        yield from ((title, _listed(lines)) for title, lines in lists.items())
    for title, env in dig(tool, "hatch", "envs").items():
        yield title, [line for key in ("dependencies", "extra-dependencies") for line in _listed(dig(env).get(key))]


def _poetry_lines(table: dict[str, Any]) -> Iterator[str]:
    for name, entry in table.items():
        if name != "python" and not dig(entry).keys() & {"optional", "path", "git", "url", "markers", "python"}:
            yield name + poetry_specifier(str(dig(entry).get("version", entry if isinstance(entry, str) else "*")))


def poetry_specifier(constraint: str) -> str:
    """In the standard notation. Of alternatives, only the lowest bound is kept."""
    if "|" in constraint:
        lowest = re.search(r"\d+(\.\d+)*", constraint)
        return f">={lowest[0]}" if lowest else ""
    clauses = []
    for sign, version in re.findall(r"([\^~<>=!]*)\s*(\d[\w.*]*)", constraint):
        numbers = [int(part) for part in re.findall(r"\d+", version)][:3]
        if sign in ("^", "~"):
            first = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
            place = first if sign == "^" else min(1, len(numbers) - 1)
            clauses += [f">={version}", "<" + ".".join(map(str, [*numbers[:place], numbers[place] + 1]))]
        else:
            clauses.append((sign if sign not in ("", "=") else "==") + version)
    return ",".join(clauses)


def _setup_lists(tree: Tree) -> Lists:
    """Literal lists in `setup.py` that stand under a keyword, a variable or a dictionary's key."""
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
            yield title, [item.value for item in value.elts if isinstance(item, ast.Constant)]


def tox_environment(tree: Tree, pyproject: dict[str, Any]) -> dict[str, Any]:
    """The settings that all of tox's test environments start from."""
    tox = dig(pyproject, "tool", "tox")
    texts = content(tree, "tox.ini"), content(tree, "setup.cfg"), str(tox.get("legacy_tox_ini", "")).encode()
    tables = dig(tox, "env_run_base"), dig(read_toml(content(tree, "tox.toml")), "env_run_base")
    return next(filter(None, [*(dig(read_ini(text), "testenv") for text in texts), *tables]), {})


def _tox_lists(tree: Tree, pyproject: dict[str, Any], groups: dict[str, list[Any]]) -> Lists:
    settings = tox_environment(tree, pyproject)
    lines = [str(line).replace("{toxinidir}/", "").strip() for line in _listed(settings.get("deps"))]
    conditional = [match[1] for line in lines if (match := re.match(r"[\w{},!.-]+:\s+(.*)", line))]
    yield "testenv", _with_files(tree, "", lines, frozenset())
    yield "some of tox's environments", [re.split("[<>=~]", line)[0] for line in conditional]
    named = " ".join(str(name) for key in ("extras", "dependency_groups") for name in _listed(settings.get(key)))
    yield "testenv", [line for name in re.findall(r"[\w-]+", named) for line in groups.get(name, ())]


def _nox_lists(tree: Tree, groups: dict[str, list[Any]]) -> Lists:
    for session in nodes(content(tree, "noxfile.py")):
        if isinstance(session, Function):
            calls = [
                n for n in ast.walk(session) if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("install")
            ]
            words = [str(one.value) for call in calls for one in call.args if isinstance(one, ast.Constant)]
            extras = [name for word in words if word.startswith(".[") for name in re.findall(r"[\w-]+", word)]
            named = [word for before, word in pairwise(["", *words]) if word in tree or before not in _TAKES_A_PLACE]
            lines = [line for word in named for line in (_file_lines(tree, word) if word in tree else [word])]
            yield session.name, [*lines, *(line for name in extras for line in groups.get(name, ()))]


def _file_lines(tree: Tree, path: str, seen: frozenset[str] = frozenset()) -> list[str]:
    data = content(tree, path) if path not in seen else b""
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return _with_files(tree, posixpath.dirname(path), text.splitlines(), seen | {path})


def _with_files(tree: Tree, folder: str, lines: Iterable[str], seen: frozenset[str]) -> list[str]:
    found = []
    for line in lines:
        included = re.match(r"\s*(?:-r|--requirement)[\s=]*(\S+)", line)
        path = included and posixpath.normpath(posixpath.join(folder, included[1]))
        found += _file_lines(tree, path, seen) if path else [line]
    return found
