"""Split a shell command into the words of the programs that it runs. No input makes it fail."""

import itertools
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

LONGEST_COMMAND = 20_000
"""Callers read only this many characters of a command."""

Pipeline = list[list[str]]
"""The words of each program in `a | b | c`."""

_HERE_DOCUMENT = re.compile(
    r"<<-?[ \t]*+(?P<quote>['\"]?)(?P<marker>\w++)(?P=quote)(?P<rest_of_line>[^\n]*+)\n?"
    r"(?P<body>.*?)(?:\n[ \t]*+(?P=marker)\b|$)",
    re.S,
)
_QUOTE_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s;&|(])#[^\n]*""", re.S)
_PREFIX = re.compile(r"\w+=.*|sudo|env|exec|time|timeout|nohup|xargs|command|-\w+|KILL|TERM|\d+[sm]?|then|do|if|!|\{")
"""A word that may come before a program's name: a variable, a keyword, or a wrapper such as `timeout -s KILL 9`."""
_REDIRECTION = re.compile(r"\d*[<>]&?|>>|&>>?")


class HereDocument(NamedTuple):
    """The text that `<<MARKER` feeds to a program."""

    start: int
    """The position of `<<` in the command."""
    body: str


def pipelines(command: str) -> Iterator[Pipeline]:
    """Yield a command's pipelines, without comments, here-documents, and prefixes such as `sudo` or `A=1`."""
    pipeline: Pipeline = []
    words: list[str] = []
    for token in (*_tokens(without_here_documents(command)), ";"):
        is_separator = token and not token.strip(";&|()\n")
        if not is_separator:
            if words or not _PREFIX.fullmatch(token):
                words.append(token)
            continue
        if words:
            pipeline.append(words)
            words = []
        if token != "|" and pipeline:
            yield pipeline
            pipeline = []


def program_of(words: list[str]) -> str:
    """Return the name of the program that the words run, in lower case and without its folder."""
    return words[0].rpartition("/")[2].lower()


def here_documents(command: str) -> list[HereDocument]:
    """Return a command's here-documents."""
    return [HereDocument(match.start(), match["body"]) for match in _HERE_DOCUMENT.finditer(command)]


def without_here_documents(command: str) -> str:
    """Remove a command's here-documents, with their markers."""
    return _HERE_DOCUMENT.sub(r"\g<rest_of_line>", command)


def redirect_targets(words: list[str]) -> list[str]:
    """Return the paths that follow `>` or `>>`."""
    return [path for operator, path in itertools.pairwise(words) if operator in (">", ">>")]


def before_redirections(words: list[str]) -> list[str]:
    """Return the words up to the first redirection."""
    return list(itertools.takewhile(lambda word: not _REDIRECTION.fullmatch(word), words))


def _tokens(command: str) -> list[str]:
    """Split a command into words and operators. If its quotes do not balance, split it at spaces."""
    command = _QUOTE_OR_COMMENT.sub(lambda match: "" if match[0].startswith("#") else match[0], command)
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n<>")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:
        return re.findall(r"[;&|\n]+|[^\s;&|]+", command)
