"""What a command does, as far as its words tell. Pure."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from swe_flywheel.environments.roles.path_kinds import is_test
from swe_flywheel.verifiers.trajectories.shell_parser import HERE_DOCUMENT, LONGEST_COMMAND, pipelines, program_of

Category = Literal["final", "edit", "test", "build", "git", "explore", "plan"]
"""A step that does several things counts as the first of these."""

_SUBMITS = re.compile(r"COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT")
_FINISHERS = {"submit", "finish", "mark_task_complete", "attempt_completion"}
_PLANNERS = {"think", "todowrite", "todo_write", "update_plan", "task_tracker"}
_TESTERS = re.compile(
    r"py\.?test|unittest|tox|nox|nosetests|doctest|jest|vitest|mocha|rspec|phpunit|ctest|run_?tests?\b.*"
)
_TOOLS = re.compile(
    r"npm|pnpm|yarn|cargo|go|make|mvnw?|gradlew?|dotnet|django(-admin)?|manage\.py|setup\.py|pip3?|uv|poetry|conda|apt(-get)?"
)
_COMPILERS = re.compile(r"gcc|g\+\+|cc|clang|cmake|ninja|tsc|javac|rustc|py_compile|compileall|build")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|(ba)?sh")
_READERS = {"cat", "head", "tail", "nl", "less", "more", "sed", "read", "read_file", "view", "open"}
_CHANGERS = {"tee", "mv", "cp", "touch", "truncate"}
_PATCHERS = {"patch", "apply_patch", "applypatch", "edit", "multiedit", "insert", "ed"}
_WRITING_CODE = re.compile(
    r"\.write_(text|bytes)\(|open\([^\n]{0,200}?,\s*(mode=)?['\"][wa]|writeFileSync\(|inplace=True"
)
_NAMED_FILE = re.compile(r"['\"]([\w./-]+\.(?:pyx?|[cm]?[jt]sx?|go|rs|[ch](?:pp)?|java|rb|php))['\"]")
_ROOTS = re.compile(r"^/(work|testbed|app|repo|workspace)/")
_SCRATCH = re.compile(
    r"(?i)/tmp/.*|patch\.txt|.*\.(patch|diff|log|bak|orig|out|pyc)|.*(__pycache__|_cache|\.egg-info).*|"
    r"(repro|debug|scratch|tmp)[^/]*/.*|"
    r"(\w*_)?(repro\w*|debug|scratch|tmp|temp|verify|check|demo|try|notes|plan|todo|out|output)(?![a-z])[^/]*"
)
_MEANS = re.compile(r"\d*[<>]&?|>>|&>>?")


class CommandEffect(NamedTuple):
    category: Category
    reads: tuple[str, str] | None = None
    """A file, and how it was cut: empty for all of it."""
    writes: tuple[str, ...] = ()
    """With an empty name for a file that the command does not name."""
    runs: bool = False
    """It runs the project's code, so it could show whether that works."""
    script: str | None = None
    makes: tuple[str, ...] = ()
    """The files that it writes from nothing."""
    removes: tuple[str, ...] = ()

    @property
    def edits_source(self) -> bool:
        return any(not (_SCRATCH.fullmatch(path) or is_test(path)) for path in self.writes)


def deeds(command: str) -> list[CommandEffect]:
    return list(_deeds(command[:LONGEST_COMMAND], nested=False))


def _deeds(command: str, nested: bool) -> Iterator[CommandEffect]:
    scripts, folder = [one[4] for one in HERE_DOCUMENT.finditer(command)], ""
    for pipeline in pipelines(command):
        first = pipeline[0]
        if program_of(first) in ("sh", "bash") and first[1:2] in (["-c"], ["-lc"]) and not nested:
            yield from _deeds(" ".join(first[2:]), nested=True)
            continue
        if first[0] == "cd" and first[1:]:
            folder = _path(posixpath.join(folder, first[1]))
        found = [one for words in pipeline for one in _of_program(words, scripts)]
        if _SCRATCH.fullmatch(f"{folder}/"):
            found = [one._replace(writes=tuple(_path(posixpath.join(folder, p)) for p in one.writes)) for one in found]
        if found and found[0].runs:  # What follows only keeps its output.
            found = found[:1]
        yield from (one for one in found if one.category != "explore" or one.runs)
        if found and all(one.category == "explore" and not one.runs for one in found):
            yield from [CommandEffect("explore", one) for one in _read_by(pipeline)] or found[:1]


def _of_program(words: list[str], scripts: list[str]) -> Iterator[CommandEffect]:
    written = [path for mark, path in itertools.pairwise(words) if mark in (">", ">>") and not path.startswith("/dev/")]
    marks, given = set(words), list(itertools.takewhile(lambda word: not _MEANS.fullmatch(word), words)) or ["cat"]
    words = _unwrapped(given)
    deed = _by_name(program_of(words), words[1:], scripts)
    if deed and deed.category == "explore" and words != given:
        deed = deed._replace(runs=True)
    if written and (deed is None or (deed.category in ("explore", "plan") and not deed.runs)):
        yield _edit(written, makes=">" in marks)
    elif deed:
        yield deed


def _unwrapped(words: list[str]) -> list[str]:
    """`uv run python -m pytest` is `pytest`."""
    for _ in range(3):
        program, rest = program_of(words), words[1:]
        if program in ("uv", "poetry", "pipenv", "pdm", "bundle", "coverage") and rest[:1] in (["run"], ["exec"]):
            words = list(itertools.dropwhile(lambda word: word.startswith("-"), rest[1:])) or words
        elif program in ("conda", "mamba", "micromamba") and rest[:1] == ["run"]:
            words = rest[3 if rest[1:2] in (["-n"], ["-p"], ["--name"]) else 1 :] or words
        elif words[0].endswith("bin/test") and not words[0].startswith(("/usr", "/bin")):
            words = ["run_tests"]
        elif program == "npx" or (program.startswith("python") and "-m" in rest[:3]):
            words = rest[rest.index("-m") + 1 if "-m" in rest[:3] else 0 :] or words
        elif program.startswith("python") and rest and program_of(rest) in ("manage.py", "setup.py"):
            words = rest
    return words


def _by_name(program: str, arguments: list[str], scripts: list[str]) -> CommandEffect | None:
    names = [one for one in arguments if not one.startswith("-")]
    if program in _FINISHERS or (program == "echo" and _SUBMITS.search(" ".join(arguments))):
        return CommandEffect("final")
    if program in ("cd", "export", "source", ".", "set", "true", "done", "fi", "for"):
        return None
    if program in _PLANNERS or program in ("echo", "printf", ":"):
        return CommandEffect("plan")
    if program in _PATCHERS or (program == "git" and "apply" in names[:2] and "--check" not in arguments):
        return _edit([""])
    if program in ("sed", "perl") and any(re.match(r"-[A-Za-z]*i|--in-place", one) for one in arguments):
        return _edit(_files(names[1:]) or [""])
    if program == "rm":
        return CommandEffect("edit", removes=tuple(map(_path, names)))
    if program in _CHANGERS:
        return _edit(_files(names[-1:] if program in ("cp", "mv") else names) or names[-1:], makes=program == "tee")
    asks_for_tests = any(re.fullmatch(r"test(:.*)?|check", one) for one in names[:2])
    if _TESTERS.fullmatch(program) or (_TOOLS.fullmatch(program) and asks_for_tests):
        return CommandEffect("test", runs=True)
    if _TOOLS.fullmatch(program) or _COMPILERS.fullmatch(program):
        return CommandEffect("explore" if {"list", "show", "freeze"} & set(names[:1]) else "build")
    if _INTERPRETER.fullmatch(program):
        return _of_script(arguments, names, scripts)
    return CommandEffect("git" if program == "git" else "explore", runs=program.endswith((".py", ".sh")))


def _of_script(arguments: list[str], names: list[str], scripts: list[str]) -> CommandEffect:
    inline = {"-c", "-e"} & set(arguments)
    code = "\n".join(names if inline else scripts if not names else ())
    if written := files_written_by(code):
        return CommandEffect("edit", writes=written)
    script = names[0] if names and not inline else ""
    if "--test" in arguments or _TESTERS.fullmatch(posixpath.basename(script)) or (script and is_test(_path(script))):
        return CommandEffect("test", runs=True)
    return CommandEffect("explore", runs=bool(code or script), script=_path(script) or None)


def files_written_by(code: str) -> tuple[str, ...]:
    """The files of code that a script names, if it writes any."""
    return tuple(map(_path, _NAMED_FILE.findall(code))) if _WRITING_CODE.search(code) else ()


def _read_by(pipeline: list[list[str]]) -> Iterator[tuple[str, str]]:
    (_, *arguments), program = pipeline[0], program_of(pipeline[0])
    if "editor" in program or "edit_tool" in program:
        program, arguments = "view", arguments[1:]
    if program in _READERS and all(program_of(one) in _READERS for one in pipeline[1:]):
        files = _files(arguments)
        cut = [one for one in (program, *arguments) if one not in files]
        cut = [] if program in ("cat", "nl", "less", "more") or cut in (["read"], ["read_file"], ["view"]) else cut
        yield from ((_path(one), " ".join(itertools.chain(cut, *pipeline[1:]))) for one in files)


def _files(words: list[str]) -> list[str]:
    return [one for one in words if re.fullmatch(r"[\w./-]*(/[\w.-]+|\.[A-Za-z]\w*)|[A-Z][A-Za-z]+", one)]


def _edit(paths: list[str], makes: bool = False) -> CommandEffect:
    return CommandEffect("edit", writes=(found := tuple(map(_path, paths))), makes=found if makes else ())


def _path(name: str) -> str:
    return name and _ROOTS.sub("", posixpath.normpath(name))
