"""A shell command as the words of the programs that it runs. Pure, and it never fails."""

import re
import shlex
from collections.abc import Iterator

HERE_DOCUMENT = re.compile(r"<<-?[ \t]*+(['\"]?)(\w++)\1([^\n]*+)\n?(.*?)(?:\n[ \t]*+\2\b|$)", re.S)
LONGEST_COMMAND = 20_000
_QUOTE_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s;&|(])#[^\n]*""", re.S)
_PRELUDE = re.compile(r"\w+=.*|sudo|env|exec|time|timeout|nohup|xargs|command|-\w+|KILL|TERM|\d+[sm]?|then|do|if|!|\{")


def pipelines(command: str) -> Iterator[list[list[str]]]:
    """Without the bodies of here-documents, comments, and what only starts another program."""
    pipeline, words = list[list[str]](), list[str]()
    for token in (*_tokens(HERE_DOCUMENT.sub(r"\3", command)), ";"):
        if not token or token.strip(";&|()\n"):
            words += [token] if words or not _PRELUDE.fullmatch(token) else []
            continue
        pipeline += [words] if words else []
        words = []
        if token != "|" and pipeline:
            yield pipeline
            pipeline = []


def program_of(words: list[str]) -> str:
    return words[0].rpartition("/")[2].lower()


def _tokens(command: str) -> list[str]:
    command = _QUOTE_OR_COMMENT.sub(lambda found: "" if found[0].startswith("#") else found[0], command)
    lexer = shlex.shlex(command.replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return list(lexer)
    except ValueError:
        return re.findall(r"[;&|\n]+|[^\s;&|]+", command)
