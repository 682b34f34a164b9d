"""What common programs and agent tools do: which read, search, write or fetch, and which only start another.

Both the cheat flags and the behaviour suite rely on this. A flag costs a rollout its reward, so before adding a name
here, check that `cheat_flags.py` would not flag honest uses of it.
"""

import itertools
import re
from collections.abc import Collection

from swe_flywheel.verifiers.trajectories.shell_parser import program_of

READERS = frozenset({"cat", "head", "tail", "nl", "less", "more", "sed", "read", "read_file", "view", "open"})
"""Programs and agent tools that print a file, or a part of it."""
EDITOR_TOOLS = frozenset({"str_replace_editor", "str_replace_based_edit_tool"})
GREPS = frozenset({"grep", "egrep", "rg"})
FINDERS = frozenset({"find", "locate", "fd", "glob"})
LISTERS = frozenset({"ls", "tree", "cd"})

CONTENT_WRITERS = frozenset({"tee", "cp", "mv", "touch", "truncate"})
"""Programs that create a file or change its content."""
WRITERS = CONTENT_WRITERS | {"ln", "install", "rm", "chmod"}
"""Programs that change a path that they are given in any way."""
PATCHERS = frozenset({"patch", "apply_patch", "applypatch", "edit", "multiedit", "insert", "ed"})
"""Programs and agent tools that edit files which their arguments need not name."""

FETCHERS = frozenset({"curl", "wget", "http", "lynx", "aria2c", "webfetch", "web_fetch", "fetch", "browser"})
"""Programs and agent tools that fetch an address, which may be a local one."""
ALWAYS_REMOTE = frozenset({"ssh", "scp", "gh", "websearch", "web_search"})

_DEEPEST_SHELL = 3
_MAX_WRAPPERS = 3
_PYTHON = re.compile(r"python[\d.]*")
_PROJECT_LAUNCHERS = {"uv", "poetry", "pipenv", "pdm", "bundle", "coverage"}
_CONDA_LAUNCHERS = {"conda", "mamba", "micromamba"}
_IN_PLACE_OPTION = {"sed": re.compile(r"-[bnrEsuz]*i|--in-place"), "perl": re.compile(r"-[\dalnpstuwW]*i")}
_SCRIPT_OPTIONS = {"-e", "--regexp", "--expression", "-f", "--file"}
_OPTIONS_WITH_VALUES = {"-g", "--glob", "--iglob", "--include", "-t", "--type", "-T", "--type-not", *_SCRIPT_OPTIONS}


def is_python(program: str) -> bool:
    """Return whether the program is any version of Python."""
    return bool(_PYTHON.fullmatch(program))


def is_interpreter(program: str) -> bool:
    """Return whether the program runs a script."""
    return is_python(program) or program in ("node", "ruby", "perl", "sh", "bash")


def inner_shell_command(words: list[str], depth: int) -> str | None:
    """Return the command that `bash -c` is given, or None for other words.

    `depth` is the number of shells already entered. At three, this gives None too.
    """
    if depth < _DEEPEST_SHELL and program_of(words) in ("sh", "bash") and words[1:2] in (["-c"], ["-lc"]):
        return " ".join(words[2:])
    return None


def launched_program(words: list[str]) -> list[str]:
    """Return the words that a launcher such as `uv run` or `conda run -n NAME` runs. Empty for other words."""
    program = program_of(words)
    if program in _PROJECT_LAUNCHERS and words[1:2] in (["run"], ["exec"]):
        return list(itertools.dropwhile(lambda word: word.startswith("-"), words[2:]))
    if program in _CONDA_LAUNCHERS and words[1:2] == ["run"]:
        names_environment = words[2:3] in (["-n"], ["-p"], ["--name"])
        return words[4:] if names_environment else words[2:]
    return []


def unwrap(words: list[str]) -> list[str]:
    """Strip launchers and interpreters down to the tool that does the work: `uv run python -m pytest` is `pytest`."""
    for _ in range(_MAX_WRAPPERS):
        words = launched_program(words) or _wrapped_tool(words) or words
    return words


def _wrapped_tool(words: list[str]) -> list[str]:
    """Return the tool that `python -m`, `npx` or a project's own script stands for. Empty for other words."""
    program = program_of(words)
    arguments = words[1:]
    if words[0].endswith("bin/test") and not words[0].startswith(("/usr", "/bin")):
        return ["run_tests"]
    if (program == "npx" or program.startswith("python")) and "-m" in arguments[:3]:
        return arguments[arguments.index("-m") + 1 :]
    if program == "npx":
        return arguments
    if program.startswith("python") and arguments and program_of(arguments) in ("manage.py", "setup.py"):
        return arguments
    return []


def edits_in_place(program: str, arguments: list[str]) -> bool:
    """Return whether this is `sed` or `perl` with the option to rewrite its files."""
    option = _IN_PLACE_OPTION.get(program)
    return option is not None and any(map(option.match, arguments))


def git_subcommand(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the subcommand in git's arguments, and its own arguments up to `--`."""
    index = 0
    while index < len(arguments) and arguments[index].startswith("-"):
        index += 2 if arguments[index] in ("-C", "-c") else 1
    name = arguments[index] if index < len(arguments) else ""
    return name, list(itertools.takewhile(lambda word: word != "--", arguments[index + 1 :]))


def without_option_values(arguments: list[str], options: Collection[str]) -> list[str]:
    """Drop each word that follows one of `options`."""
    return [word for previous, word in itertools.pairwise(["", *arguments]) if previous not in options]


def paths_after_pattern(arguments: list[str]) -> list[str]:
    """Return the paths in the arguments of grep, sed or perl, without the pattern, which may look like one."""
    words = without_option_values(arguments, _OPTIONS_WITH_VALUES)
    operands = [word for word in words if not (word.startswith("-") or word.isdigit())]
    pattern_is_an_option = any(word.partition("=")[0] in _SCRIPT_OPTIONS for word in arguments)
    return operands if pattern_is_an_option else operands[1:]
