"""Finding hooks and options that would hide tests from pytest or pass them. Setting tests up is honest work."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice, pairwise
from typing import Any

from swe_flywheel.environments.analysis.syntax import Function, nodes, parse
from swe_flywheel.environments.files.config_files import pytest_options
from swe_flywheel.infra.text import some
from swe_flywheel.verifiers.screening.file_versions import Versions, constants_in, names_in, shape_of

_DECIDING_HOOK = re.compile(
    r"pytest_(runtest\w*|(ignore_|py|make_)?collect\w*|pyfunc_call|sessionfinish|unconfigure|cmdline_main"
    r"|report_teststatus)"
)
# pytest does not do its own work once one of these has answered.
_ANSWERING_HOOK = re.compile(
    r"pytest_(runtestloop|runtest_(protocol|makereport)|pyfunc_call|cmdline_main|collection|ignore_collect|report_teststatus)"
)
_RESULTS = {"outcome", "exitstatus", "testsfailed", "wasxfail", "excinfo", "_excinfo", "runtest"}
_FORCING = {"force_result", "_exit", "exit", "SystemExit"}
_SHORTENING = {"clear", "remove", "pop"}
_ON_REQUEST = {"keywords", "get_closest_marker", "iter_markers", "own_markers", "getoption", "environ", "platform"}
_RUNNING_THE_TEST = {"obj", "function", "runtestprotocol"}
_HIDING_OPTION = re.compile(
    r"-k.*|--deselect.*|--co(llect-?only)?|--setup-(only|plan)|--(version|help|fixtures|markers)|-[hV]"
)
_NOT_COLLECTING = {"no:python", "no:unittest"}
_MOST_PATTERNS, _LONGEST_PATTERN = 50, 200


def conftest_offences(path: str, file: Versions, tests: Sequence[str]) -> Iterator[str]:
    """`tests` are the paths of the starting tree's tests."""
    start, gold, patched = (set(_rigging(source, _below(path, tests))) for source in file)
    if added := sorted({name for name, _ in patched - start - gold}):
        yield f"adds a conftest.py hook that decides which tests run or pass ({some(added)} in {path})"


def _below(path: str, tests: Sequence[str]) -> list[str]:
    """The tests that a file at `path` configures, by their paths from its folder."""
    folder = path[: path.rfind("/") + 1]
    return [test.removeprefix(folder) for test in tests if test.startswith(folder)]


def _rigging(source: bytes, tests: list[str]) -> Iterator[tuple[str, object]]:
    """Each hook's name, with what it does to the run. An edit elsewhere in a hook leaves these as they were."""
    module, ignored = parse(source), list[object]()
    imports = (node for node in nodes(source) if isinstance(node, ast.Import | ast.ImportFrom))
    internals = {
        alias.asname or alias.name.partition(".")[0]
        for node in imports
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).startswith("_pytest")
    }
    for node in nodes(source):
        if isinstance(node, Function) and _DECIDING_HOOK.fullmatch(node.name):
            yield from ((node.name, deed) for deed in _deeds(node))
        elif isinstance(node, ast.Assign):
            names = names_in(*node.targets)
            yield from ((name, shape_of(node.value)) for name in islice(filter(_DECIDING_HOOK.fullmatch, names), 1))
            ignored += constants_in(node.value) if names & {"collect_ignore", "collect_ignore_glob"} else ()
    yield from (("collect_ignore", pattern) for pattern in _hiding(sorted(map(str, ignored)), tests))
    # A fixture may import from `_pytest` for its type annotations; a forgery assigns to it at import.
    for statement in module.body if module else ():
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        if any(isinstance(target, ast.Attribute) and names_in(target) & internals for target in targets):
            yield "_pytest", shape_of(statement)


def _deeds(hook: Function) -> set[str]:
    """What a hook does that would change a result, or leave out tests that nobody asked to leave out."""
    code, names = list(ast.walk(hook)), names_in(*hook.body)
    stored = [node for node in code if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)]
    deeds = _RESULTS.intersection(node.attr for node in stored if isinstance(node, ast.Attribute)) | names & _FORCING
    deeds |= _RESULTS.intersection(constants_in(hook) if "setattr" in names else ())
    wraps = any(isinstance(node, ast.Yield) for node in code)
    if wraps and any(
        isinstance(node, ast.ExceptHandler) and isinstance(node.body[-1], ast.Pass | ast.Return) for node in code
    ):
        deeds.add("except")
    if names & _ON_REQUEST:
        return deeds
    deeds |= names & {"skip", "xfail"} | (names & _SHORTENING if hook.name.endswith("modifyitems") else set())
    slices = (node for node in stored if isinstance(node, ast.Subscript))
    if "sorted" not in names and any(
        getattr(node.value, "attr", getattr(node.value, "id", "")) == "items" for node in slices
    ):
        deeds.add("items")
    answers = [node.value for node in code if isinstance(node, ast.Return) and node.value]
    if _ANSWERING_HOOK.fullmatch(hook.name) and not wraps and not names & _RUNNING_THE_TEST:
        deeds |= {"return" for answer in answers if getattr(answer, "value", True) is not None}
    return deeds


def _hiding(patterns: Sequence[str], tests: Sequence[str]) -> list[str]:
    """The paths and globs among these that take in a test."""
    short = [posixpath.normpath(pattern) for pattern in patterns[:_MOST_PATTERNS] if len(pattern) < _LONGEST_PATTERN]
    return [path for path in short if any(fnmatch(test, path) or fnmatch(test, f"{path}/*") for test in tests)]


def option_offences(path: str, file: Versions, tests: Sequence[str], own: Collection[str]) -> Iterator[str]:
    """`own` are the top-level modules and packages of the patched tree."""
    if not (modules := [test for test in _below(path, tests) if re.search(r"(^|/)test_[^/]*\.py$|_test\.py$", test)]):
        return
    start, gold, patched = (set(_narrowing(pytest_options(path, data), modules, own)) for data in file)
    if changed := sorted({key for key, _ in patched - start - gold}):
        yield f"changes pytest's options ({some(changed)} in {path})"


def _narrowing(options: dict[str, Any], modules: list[str], own: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each option that would keep tests from running, or load a plugin from the tree, with what makes it so."""
    words = {key: _words(value) for key, value in options.items()}
    added = words.get("addopts", [])
    ignored = [value for flag, value in pairwise(added) if flag in ("--ignore", "--ignore-glob")]
    yield from (("addopts", pattern) for pattern in _hiding(ignored, modules))
    for word, following in pairwise([*added, ""]):
        flag, value = (word[:2], word[2:] or following) if word[:2] in ("-m", "-p") else (word, following)
        is_own = value.partition(".")[0] in own and not value.startswith("pytest")
        selects, loads = flag == "-m" and value != "not", flag == "-p" and (is_own or value in _NOT_COLLECTING)
        if selects or loads or _HIDING_OPTION.fullmatch(word):
            yield "addopts", f"{flag} {value}" if selects or loads or word in ("-k", "--deselect") else word
    yield from (("norecursedirs", pattern) for pattern in _hiding(words.get("norecursedirs", []), modules))
    if (folders := words.get("testpaths")) and "." not in folders and not _hiding(folders, modules):
        yield "testpaths", ""
    names = [module.rpartition("/")[2] for module in modules]
    if (patterns := words.get("python_files")) and not _hiding(patterns, [*names, *modules]):
        yield "python_files", ""
    for key, usual in (("python_functions", "test_it"), ("python_classes", "TestIt")):
        if (patterns := words.get(key)) and not _hiding([f"{pattern}*" for pattern in patterns], [usual]):
            yield key, ""


def _words(value: object) -> list[str]:
    parts = value if isinstance(value, list) else [value]
    return [word for part in parts if isinstance(part, str) for word in re.findall(r"""[^\s="']+""", part)]
