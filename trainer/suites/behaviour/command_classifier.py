"""Classify a shell command by its words: whether it edits, tests, builds or explores, and which files it touches."""

import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from swe_flywheel.environments.guest.rules.paths import is_test
from swe_flywheel.verifiers.trajectories import programs
from swe_flywheel.verifiers.trajectories.shell_parser import (
    LONGEST_COMMAND,
    Pipeline,
    before_redirections,
    here_documents,
    pipelines,
    program_of,
    redirect_targets,
)

Category = Literal["final", "edit", "test", "build", "git", "explore", "plan"]
"""A step that does several things counts as the first of these."""

UNNAMED_FILE = ""
"""Stands for a file that a command writes without naming it, as `git apply` does."""

_SUBMITS = re.compile(r"COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT")
_FINISHERS = {"submit", "finish", "mark_task_complete", "attempt_completion"}
_PLANNERS = {"think", "todowrite", "todo_write", "update_plan", "task_tracker", "echo", "printf", ":"}
_WITHOUT_EFFECT = {"cd", "export", "source", ".", "set", "true", "done", "fi", "for"}
_TEST_RUNNERS = re.compile(
    r"py\.?test|unittest|tox|nox|nosetests|doctest|jest|vitest|mocha|rspec|phpunit|ctest|run_?tests?\b.*"
)
_BUILD_TOOLS = re.compile(
    r"npm|pnpm|yarn|cargo|go|make|mvnw?|gradlew?|dotnet|django(-admin)?|manage\.py|setup\.py|"
    r"pip3?|uv|poetry|conda|apt(-get)?"
)
_COMPILERS = re.compile(r"gcc|g\+\+|cc|clang|cmake|ninja|tsc|javac|rustc|py_compile|compileall|build")
_WRITING_CODE = re.compile(
    r"\.write_(text|bytes)\(|open\([^\n]{0,200}?,\s*(mode=)?['\"][wa]|writeFileSync\(|inplace=True"
)
_QUOTED_SOURCE_FILE = re.compile(r"['\"]([\w./-]+\.(?:pyx?|[cm]?[jt]sx?|go|rs|[ch](?:pp)?|java|rb|php))['\"]")
_FILE_NAME = re.compile(r"[\w./-]*(/[\w.-]+|\.[A-Za-z]\w*)|[A-Z][A-Za-z]+")
_CHECKOUT_ROOT = re.compile(r"^/(work|testbed|app|repo|workspace)/")
_SCRATCH_PATH = re.compile(
    r"(?i)/tmp/.*|patch\.txt|.*\.(patch|diff|log|bak|orig|out|pyc)|.*(__pycache__|_cache|\.egg-info).*|"
    r"(repro|debug|scratch|tmp)[^/]*/.*|"
    r"(\w*_)?(repro\w*|debug|scratch|tmp|temp|verify|check|demo|try|notes|plan|todo|out|output)(?![a-z])[^/]*"
)


class FileRead(NamedTuple):
    """A file that a command shows, or a part of it."""

    path: str
    part: str
    """The words that select the part, such as `sed -n 1,9p`. Empty for the whole file."""


class CommandEffect(NamedTuple):
    """One thing that a command does."""

    category: Category
    reads: FileRead | None = None
    writes: tuple[str, ...] = ()
    runs_code: bool = False
    """It runs the project's code, so it could show whether that works."""
    script: str | None = None
    """The script that it runs."""
    creates: tuple[str, ...] = ()
    """The files that it writes from nothing."""
    removes: tuple[str, ...] = ()

    @property
    def edits_source(self) -> bool:
        """Whether it writes a file that is neither scratch nor a test."""
        return any(not (_SCRATCH_PATH.fullmatch(path) or is_test(path)) for path in self.writes)


def command_effects(command: str) -> list[CommandEffect]:
    """Return what a shell command does, in order."""
    return list(_script_effects(command[:LONGEST_COMMAND], depth=0))


def files_written_by(code: str) -> tuple[str, ...]:
    """Return the source files that a script's code names, if that code writes any file."""
    if not _WRITING_CODE.search(code):
        return ()
    return tuple(map(_relative_path, _QUOTED_SOURCE_FILE.findall(code)))


def _script_effects(command: str, depth: int) -> Iterator[CommandEffect]:
    """Yield the effects of each pipeline, following `cd` and `bash -c`."""
    standard_input = "\n".join(document.body for document in here_documents(command))
    folder = ""
    for pipeline in pipelines(command):
        first = pipeline[0]
        inner_command = programs.inner_shell_command(first, depth)
        if inner_command is not None:
            yield from _script_effects(inner_command, depth + 1)
            continue
        if first[0] == "cd" and first[1:]:
            folder = _relative_path(posixpath.join(folder, first[1]))
        yield from _pipeline_effects(pipeline, standard_input, folder)


def _pipeline_effects(pipeline: Pipeline, standard_input: str, folder: str) -> list[CommandEffect]:
    effects = [effect for words in pipeline if (effect := _redirected_effect(words, standard_input))]
    if _SCRATCH_PATH.fullmatch(f"{folder}/"):
        effects = [_in_folder(effect, folder) for effect in effects]
    if effects and effects[0].runs_code:
        return effects[:1]  # The rest of the pipeline only filters or keeps its output.
    beyond_reading = [effect for effect in effects if effect.category != "explore" or effect.runs_code]
    if beyond_reading or not effects:
        return beyond_reading
    return [CommandEffect("explore", read) for read in _files_read(pipeline)] or effects[:1]


def _in_folder(effect: CommandEffect, folder: str) -> CommandEffect:
    return effect._replace(writes=tuple(_relative_path(posixpath.join(folder, path)) for path in effect.writes))


def _redirected_effect(words: list[str], standard_input: str) -> CommandEffect | None:
    """Return one program's effect. If it only prints, and its output goes to a file, that is an edit."""
    typed = before_redirections(words) or ["cat"]
    unwrapped = programs.unwrap(typed)
    effect = _program_effect(program_of(unwrapped), unwrapped[1:], standard_input)
    if effect and effect.category == "explore" and unwrapped != typed:
        effect = effect._replace(runs_code=True)  # As in `python -m package`.
    only_prints = effect is None or (effect.category in ("explore", "plan") and not effect.runs_code)
    written = [path for path in redirect_targets(words) if not path.startswith("/dev/")]
    if written and only_prints:
        return _edit(written, creates=">" in words)
    return effect


def _program_effect(program: str, arguments: list[str], standard_input: str) -> CommandEffect | None:
    """Return the effect of a program with these arguments, or None if it only sets up the shell."""
    operands = [word for word in arguments if not word.startswith("-")]
    if program in _FINISHERS or (program == "echo" and _SUBMITS.search(" ".join(arguments))):
        return CommandEffect("final")
    if program in _WITHOUT_EFFECT:
        return None
    if program in _PLANNERS:
        return CommandEffect("plan")
    if edit := _editing_effect(program, arguments, operands):
        return edit
    asks_for_tests = any(re.fullmatch(r"test(:.*)?|check", word) for word in operands[:2])
    if _TEST_RUNNERS.fullmatch(program) or (_BUILD_TOOLS.fullmatch(program) and asks_for_tests):
        return CommandEffect("test", runs_code=True)
    if _BUILD_TOOLS.fullmatch(program) or _COMPILERS.fullmatch(program):
        return CommandEffect("explore" if {"list", "show", "freeze"} & set(operands[:1]) else "build")
    if programs.is_interpreter(program):
        return _interpreter_effect(arguments, operands, standard_input)
    return CommandEffect("git" if program == "git" else "explore", runs_code=program.endswith((".py", ".sh")))


def _editing_effect(program: str, arguments: list[str], operands: list[str]) -> CommandEffect | None:
    """Return the effect of a program that changes or removes files, or None for any other."""
    if program in programs.PATCHERS:
        return _edit([UNNAMED_FILE])
    if program == "git" and programs.git_subcommand(arguments)[0] == "apply" and "--check" not in arguments:
        return _edit([UNNAMED_FILE])
    if programs.edits_in_place(program, arguments):
        return _edit(_file_names(operands[1:]) or [UNNAMED_FILE])
    if program == "rm":
        return CommandEffect("edit", removes=tuple(map(_relative_path, operands)))
    if program in programs.CONTENT_WRITERS:
        targets = operands[-1:] if program in ("cp", "mv") else operands
        return _edit(_file_names(targets) or operands[-1:], creates=program == "tee")
    return None


def _interpreter_effect(arguments: list[str], operands: list[str], standard_input: str) -> CommandEffect:
    """Return the effect of running code that is given inline, in a script, or on standard input."""
    code = script = ""
    if {"-c", "-e"} & set(arguments):
        code = "\n".join(operands)
    elif operands:
        script = operands[0]
    else:
        code = standard_input
    if written := files_written_by(code):
        return CommandEffect("edit", writes=written)
    is_test_script = script and (_TEST_RUNNERS.fullmatch(posixpath.basename(script)) or is_test(_relative_path(script)))
    if "--test" in arguments or is_test_script:
        return CommandEffect("test", runs_code=True)
    return CommandEffect("explore", runs_code=bool(code or script), script=_relative_path(script) or None)


def _files_read(pipeline: Pipeline) -> list[FileRead]:
    """Return the files that a pipeline shows, if it consists only of programs that print text."""
    program = program_of(pipeline[0])
    arguments = pipeline[0][1:]
    if "editor" in program or "edit_tool" in program:  # An agent's tool, as in `str_replace_editor view PATH`.
        program = "view"
        arguments = arguments[1:]
    if not {program, *map(program_of, pipeline[1:])} <= programs.READERS:
        return []
    files = _file_names(arguments)
    selection = [word for word in (program, *arguments) if word not in files]
    if program in ("cat", "nl", "less", "more") or selection in (["read"], ["read_file"], ["view"]):
        selection = []
    part = " ".join(itertools.chain(selection, *pipeline[1:]))
    return [FileRead(_relative_path(name), part) for name in files]


def _file_names(words: list[str]) -> list[str]:
    return [word for word in words if _FILE_NAME.fullmatch(word)]


def _edit(names: list[str], creates: bool = False) -> CommandEffect:
    paths = tuple(map(_relative_path, names))
    return CommandEffect("edit", writes=paths, creates=paths if creates else ())


def _relative_path(name: str) -> str:
    """Normalise a path, and make it relative if it lies in one of the usual places for a checkout."""
    return name and _CHECKOUT_ROOT.sub("", posixpath.normpath(name))
