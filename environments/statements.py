"""Statements that give the symptom and not the fix."""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from swe_flywheel.environments.layout import is_source, is_test
from swe_flywheel.environments.observations import Observation
from swe_flywheel.environments.patches import lines_only_in
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.environments.syntax import Function, nodes, strings
from swe_flywheel.environments.trees import Tree, changes_between, content
from swe_flywheel.infra.text import one_line, printable

_SHORTEST_LEAK = 8
_REFERENCES = re.compile(r"(?i)\s*\(?\b(fix(es|ed)?|closes?|see)?:? ?(#|issue ?|gh-)\d+\)?|\s*\(?#\d+\)?|https?://\S+")
_TRAILER = re.compile(r"[\w-]+-by:|change-id:|\(cherry picked", re.I)
_CODE_WORD = re.compile(r"`([^`]+)`|(\w*[a-z]_\w+|_\w+|[a-z]+[A-Z]\w+|\w+(?=\(\)))")


class Example(NamedTuple):
    code: str
    actual: Observation
    expected: Observation | None
    """None if any result will do, as long as there is one."""

    def outcome(self, width: int = 400) -> str:
        if self.expected is None:
            wanted = "succeed"
        elif self.expected.kind == "raises":
            wanted = f"raise {self.expected.form[0]}"
        else:
            wanted = f"give {one_line(self.expected.shown, width)}"
        return f"{self.actual.told(width)}, but should {wanted}"


class Complaint(NamedTuple):
    """A target test's error, and a call that the test makes, if one was recorded."""

    message: str
    code: str


class Statement(NamedTuple):
    text: str
    symptom: str
    """The gist on one line, for a model with a small context."""


def leaked_lines(text: str, start: Tree, gold: Tree) -> list[str]:
    """The lines that only the fix has, and that `text` gives away."""
    fixed = {path: file for path, file in gold.items() if not is_test(path)}
    squeezed = "".join(text.split())
    lines = {line: "".join(line.split()) for line in lines_only_in(fixed, start)}
    return [line for line, bare in lines.items() if len(bare) >= _SHORTEST_LEAK and bare in squeezed]


def write_statement(
    candidate: Candidate, start: Tree, gold: Tree, examples: Sequence[Example], failures: Sequence[Complaint]
) -> Statement:
    """`failures` stand in when there is no example."""

    def safe(text: str) -> bool:
        return not leaked_lines(text, start, gold)

    is_commit = candidate.kind == "commit"
    shown = [one for one in examples if _is_telling(one) and safe(_example(one))][: 2 if is_commit else 1]
    errors = sorted((one for one in failures if one.message and safe(_complaint(one))), key=lambda one: not one.code)
    if not shown and not errors:
        raise Rejected("no symptom that does not give the fix away")
    summary = list(filter(safe, _summary(candidate.change, start, gold))) if is_commit else []
    needs = list(filter(safe, _interface(start, gold))) if is_commit else []
    parts = [
        *(summary or ["Something in this project gives a wrong result."]),
        *(map(_example, shown) if shown else [_complaint(errors[0])]),
        *needs,
        "Change the source code so that it behaves as described, in general, and keep the rest working.",
    ]
    text = printable("\n\n".join(parts))
    if not safe(text):
        raise Rejected("no symptom that does not give the fix away")
    return Statement(text, _gist(shown[0]) if shown else one_line(errors[0].message, 100))


def _is_telling(example: Example) -> bool:
    return example.expected is None or example.actual.told() != example.expected.told()


def _example(example: Example) -> str:
    return f"{_fenced([example.code], 'python')}\n\nThis {example.outcome()}"


def _complaint(complaint: Complaint) -> str:
    setting = f"Code like this:\n\n{_fenced([complaint.code], 'python')}\n\nfails" if complaint.code else "It fails"
    return f"{setting} a check with:\n\n{_fenced([one_line(complaint.message)])}"


def _gist(example: Example) -> str:
    lines = [line for line in example.code.splitlines() if not line.startswith("import ")]
    return f"{one_line('; '.join(lines), 80)} {example.outcome(30)}"


def _fenced(lines: Sequence[str], language: str = "") -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _texts(tree: Tree, paths: Sequence[str]) -> str:
    return "\n".join(content(tree, path).decode(errors="replace") for path in paths)


def _summary(message: str, start: Tree, gold: Tree) -> list[str]:
    """A commit's subject, and its opening sentences up to the first that speaks of the code's insides."""
    lines = [line for line in _REFERENCES.sub("", message).splitlines() if not _TRAILER.match(line.strip())]
    subject, _, body = "\n".join(lines).strip().partition("\n")
    changed = changes_between(start, gold)
    tested = set(re.findall(r"\w+", _texts(gold, list(filter(is_test, changed)))))
    sources = list(filter(is_source, changed))
    fix = _code_runs(_texts(gold, sources)) - _code_runs(_texts(start, sources))
    sentences = []
    for sentence in re.split(r"(?<=[.!?])\s+", " ".join(body.strip().partition("\n\n")[0].split()))[:3]:
        words = {word for pair in _CODE_WORD.findall(sentence) for word in re.findall(r"\w+", "".join(pair))}
        if not words <= tested:
            break
        sentences.append(sentence)
    parts = one_line(subject), one_line(" ".join(sentences), 600)
    return [part for part in parts if part and fix.isdisjoint(_code_runs(part))]


def _code_runs(text: str) -> set[tuple[str, ...]]:
    """Every run of five tokens that looks like code."""
    tokens = re.findall(r"\w+|\S", text)
    runs = zip(*(tokens[skip:] for skip in range(5)), strict=False)
    return {run for run in runs if not set("([=<>").isdisjoint(run)}


def _interface(start: Tree, gold: Tree) -> list[str]:
    """Names and wording that the hidden tests require, and that nobody could guess."""
    changed = list(changes_between(start, gold))
    sources = list(filter(is_source, changed))
    tests = [path for path in changed if is_test(path) and path.endswith(".py")]
    tested = set(re.findall(r"\w+", _texts(gold, tests)))
    names = [
        f"- {description} in `{path}`"
        for path in sources
        for description, word in sorted(_names(content(gold, path)) - _names(content(start, path)))
        if word in tested
    ]
    known = _texts(start, list(filter(is_source, start)))
    written = [text for path in sources for text in strings(content(gold, path)) if "\n" not in text]
    required = {text for path in tests for text in strings(content(gold, path)) - strings(content(start, path))}
    wording = [f"- {text!r}" for text in sorted(required) if text not in known and _quotes(text, written)]
    lists = {"The tests use these new names:": names, "The tests expect this wording:": wording}
    return ["\n".join([title, "", *items[:20]]) for title, items in lists.items() if items]


def _quotes(required: str, written: list[str]) -> bool:
    """The test's string is a piece of a message, or a message with its blanks filled."""
    plain = required.replace("\\", "").strip("^$")
    return " " in plain.strip() and any(plain in text or (len(text) >= 12 and text in plain) for text in written)


def _names(source: bytes) -> set[tuple[str, str]]:
    """Each name that a caller could use, described, and as a word."""
    found = set()
    for node in nodes(source):
        if isinstance(node, Function):
            found.add((f"`{node.name}`", node.name))
            parameters = [one.arg for one in (*node.args.args, *node.args.kwonlyargs) if one.arg not in ("self", "cls")]
            found |= {(f"the parameter `{name}` of `{node.name}`", name) for name in parameters}
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.add((f"the attribute `{node.attr}`", node.attr))
        if isinstance(node, ast.ClassDef):
            found.add((f"`{node.name}`", node.name))
        if isinstance(node, ast.Module | ast.ClassDef):
            assignments = [one for one in node.body if isinstance(one, ast.Assign | ast.AnnAssign)]
            targets = [part for one in assignments for part in ast.iter_child_nodes(one) if isinstance(part, ast.Name)]
            found |= {(f"`{part.id}`", part.id) for part in targets if isinstance(part.ctx, ast.Store)}
    return found
