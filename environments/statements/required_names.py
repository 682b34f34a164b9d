"""Names, signatures and wording that the hidden tests require, and that nobody could guess."""

import ast
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from swe_flywheel.environments.analysis.syntax import Function, definitions, nodes, parse, strings
from swe_flywheel.environments.files.trees import Tree, changes_between, content
from swe_flywheel.environments.records import Rejected
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import texts

_LISTED = 30
_QUOTED = re.compile(r"""'([^'\n]{8,})'|"([^"\n]{8,})"|`([^`\n]{8,})`|/([^/\n]{8,})/""")
Spellings = tuple[str, list[str]]
"""A word that a test would use, and ways to describe it, the fullest first."""


def interface(start: Tree, gold: Tree, roles: Roles, tests: Sequence[str], safe: Callable[[str], bool]) -> list[str]:
    """`tests` are the files that hold the target tests or changed with them."""
    sources = list(filter(roles.is_code, changes_between(start, gold)))
    tested = set(re.findall(r"\w+", texts(gold, tests)))
    known = texts(start, list(filter(roles.is_code, start)))
    old_words, names = set() if roles.python else set(re.findall(r"\w+", known)), []
    for path in sources:
        new = _python_names(start, gold, path) if path.endswith(".py") else _new_words(gold, path, old_words)
        described = (next(filter(safe, spellings), None) for word, spellings in new if word in tested)
        names += [f"- {text} in `{path}`" for text in described if text]
    written = [text for path in sources for text in _strings(gold, path) - _strings(start, path) if "\n" not in text]
    required = sorted({text for path in tests if written for text in _strings(gold, path)})
    patterns = {one for path in tests if written for one in _patterns(gold, path) - _patterns(start, path)}
    quoted = [text for text in required if text not in known and _quotes(text, written, known)]
    matched = [one for one in sorted(patterns) if any(one.replace("\\", "").strip("^$") in text for text in written)]
    wording = [_spelled(text, safe) for text in (*quoted, *matched)]
    lists = {"The tests use these new names:": names, "The tests expect this wording:": wording}
    return ["\n".join([title, "", *list(dict.fromkeys(items))[:_LISTED]]) for title, items in lists.items() if items]


def _spelled(wording: str, safe: Callable[[str], bool]) -> str:
    """In its own quotes, a message can be a whole line of the fix."""
    if found := next(filter(safe, (f"- {wording!r}", f"- `{wording}`")), None):
        return found
    raise Rejected("no symptom that does not give the fix away", "the tests require a line of the fix as wording")


def _patterns(tree: Tree, path: str) -> set[str]:
    """What the tests look for in a message, however short."""
    found: list[ast.expr] = []
    for node in nodes(content(tree, path)) if path.endswith(".py") else ():
        if isinstance(node, ast.keyword) and node.arg == "match":
            found.append(node.value)
        elif isinstance(node, ast.Call) and re.fullmatch(
            r"assert(Raises|Warns)Regexp?", getattr(node.func, "attr", "")
        ):
            found += node.args[1:2]
        elif isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]).startswith("str("):
            found.append(node.left)
    return {one.value for one in found if isinstance(one, ast.Constant) and isinstance(one.value, str) and one.value}


def _strings(tree: Tree, path: str) -> set[str]:
    if path.endswith(".py"):
        return set(strings(content(tree, path)))
    return {"".join(groups) for groups in _QUOTED.findall(texts(tree, [path]))}


def _quotes(required: str, written: list[str], known: str) -> bool:
    """The test's string is a piece of a new message, or such a message with its blanks filled."""
    plain = required.replace("\\", "").strip("^$")
    pieces = (piece for text in written for piece in re.split(r"%\(?\w*\)?[srd]|\$?\{[^}]*\}", text))
    fills = any(len(piece) >= 12 and piece in plain and piece not in known for piece in pieces)
    return " " in plain.strip() and (fills or (plain not in known and any(plain in text for text in written)))


def _new_words(gold: Tree, path: str, old_words: set[str]) -> Iterator[Spellings]:
    """For languages that are not parsed: words of the code that it never had, with any parameters that follow."""
    code = re.sub(r"/\*.*?\*/|(?<!:)//[^\n]*", "", texts(gold, [path]), flags=re.S)
    code = _QUOTED.sub(lambda match: "" if " " in match[0] else match[0], code)
    for word in sorted(set(re.findall(r"[A-Za-z_]\w{2,}", code)) - old_words):
        call = re.search(rf"\b{word}\s*(?:=\s*(?:async\s*)?(?:function\s*)?)?\(([^()]*)\)\s*(?:=>|[{{:])", code)
        yield word, [*([f"`{word}({' '.join(call[1].split())})`"] if call else []), f"`{word}`"]


def _python_names(start: Tree, gold: Tree, path: str) -> Iterator[Spellings]:
    if path not in start:
        yield path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2], ["the new module"]
    old = {one.name: one.node for one in definitions(content(start, path))}
    for name, _, node in definitions(content(gold, path)):
        fresh = [one for one in _parameters(node) if name in old and one not in _parameters(old[name])]
        called = name.removesuffix(".__init__")
        if name not in old and any("property" in ast.unparse(one) for one in node.decorator_list):
            yield node.name, [f"the property `{name}`"]
        elif name not in old:
            yield called.rpartition(".")[2], _signatures(called, node)
        for word in [*fresh, called.rpartition(".")[2]] if fresh else []:
            yield word, [f"the parameter `{'`, `'.join(fresh)}` of {one}" for one in _signatures(called, node)]
    known = dict(_other_names(content(start, path)))
    yield from (found for found in _names_in_gold(content(gold, path)) if found[0] not in known)


def _parameters(function: Function) -> list[str]:
    return [one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg) and one.arg not in ("self", "cls")]


def _signatures(name: str, function: Function) -> list[str]:
    """Never the `def` line itself, which is a line of the fix."""
    arguments = copy.deepcopy(function.args)
    for one in ast.walk(arguments):
        if isinstance(one, ast.arg):
            one.annotation = None
    kind = "the coroutine " if isinstance(function, ast.AsyncFunctionDef) else ""
    full = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(arguments))
    return [
        f"{kind}`{name}({full})`",
        f"{kind}`{name}({' '.join(_parameters(function)).replace(' ', ', ')})`",
        f"`{name}`",
    ]


@lru_cache(maxsize=64)
def _names_in_gold(source: bytes) -> list[Spellings]:
    """A source's synthetic tasks share their gold."""
    return list(_other_names(source))


def _other_names(source: bytes) -> Iterator[Spellings]:
    module = parse(source)
    for node in module.body if module else ():
        if isinstance(node, ast.ImportFrom) and node.module not in ("typing", "__future__"):
            words = [one.asname or one.name for one in node.names]
            yield from ((word, [f"`{word}`"]) for word in words if node.level or word in strings(source))
    for part in nodes(source):
        if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store):
            yield part.attr, [f"the attribute `{part.attr}`"]
        if isinstance(part, ast.ClassDef):
            bases = f", derived from `{'`, `'.join(map(ast.unparse, part.bases))}`," if part.bases else ""
            yield part.name, [f"the class `{part.name}`{bases}", f"`{part.name}`"]
        if isinstance(part, ast.Module | ast.ClassDef):
            assignments = [one for one in part.body if isinstance(one, ast.Assign | ast.AnnAssign)]
            targets = [name for one in assignments for name in ast.iter_child_nodes(one) if isinstance(name, ast.Name)]
            owner = f"{part.name}." if isinstance(part, ast.ClassDef) else ""
            yield from ((name.id, [f"`{owner}{name.id}`"]) for name in targets if isinstance(name.ctx, ast.Store))
