"""Listing the new names that a right patch fails without, which nobody could guess.

A name is required if gold adds it and the target tests use it in a way that reaches gold's definition: a module's name
through an import of that module, a member as an attribute, a parameter as a keyword or by its position. That a word
occurs in a test file is not enough, and neither is a name that only moved.
"""

import ast
import copy
import re
from collections.abc import Callable, Iterator
from functools import cached_property

from swe_flywheel.environments.analysis.name_uses import NameUses
from swe_flywheel.environments.analysis.slicing import names_bound_in
from swe_flywheel.environments.analysis.syntax import (
    Function,
    definitions,
    nodes,
    string_constants,
    top_level_statements,
)
from swe_flywheel.environments.candidates.rejections import RejectionReason
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between, content
from swe_flywheel.environments.records import Rejected
from swe_flywheel.environments.roles.import_paths import dotted_names
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.commit_summary import joined_text
from swe_flywheel.environments.statements.required_wording import QUOTED

_Descriptions = list[str]
"""Ways to describe one name in a statement, the fullest first."""
_KEY = re.compile(r"(--?)?[A-Za-z][\w-]{2,}")
_MOST_ANCESTORS = 30


def required_names(
    start: Tree, gold: Tree, roles: Roles, tests: Tree, errors: str, is_safe: Callable[[str], bool]
) -> list[str]:
    """Describe each name that `tests` need and the starting tree lacks, as fully as `is_safe` allows.

    `errors` are those of the tests without the fix. Raise `Rejected` if a name cannot be given at all.
    """
    if roles.language.can_parse:
        found = _PythonNames(start, gold, roles, tests, errors).required()
    else:
        found = _new_words(start, gold, roles, tests)
    descriptions = []
    for options in found:
        if not (safe := list(filter(is_safe, options))):
            raise Rejected(RejectionReason.NO_SAFE_SYMPTOM, f"the tests require a line of the fix: {options[-1]}")
        descriptions.append(safe[0])
    return list(dict.fromkeys(descriptions))


def _new_words(start: Tree, gold: Tree, roles: Roles, tests: Tree) -> Iterator[_Descriptions]:
    """Find new names in a language that we do not parse: the words that the code never had, with any parameters."""
    old_words = set(re.findall(r"\w+", joined_text(start, list(filter(roles.is_code, start)))))
    wanted = set(re.findall(r"\w+", joined_text(tests, list(tests)))) - old_words
    for path in filter(roles.is_code, changes_between(start, gold)):
        code = re.sub(r"/\*.*?\*/|(?<!:)//[^\n]*", "", joined_text(gold, [path]), flags=re.S)
        code = QUOTED.sub(lambda quoted: "" if " " in quoted[0] else quoted[0], code)
        for word in sorted(set(re.findall(r"[A-Za-z_]\w{2,}", code)) & wanted):
            header = re.search(rf"\b{word}\s*(?:=\s*(?:async\s*)?(?:function\s*)?)?\(([^()]*)\)\s*(?:=>|[{{:])", code)
            signatures = [f"`{word}({' '.join(header[1].split())})`"] if header else []
            yield _located([*signatures, f"`{word}`"], path)


class _PythonNames:
    """Compares what the tests use with what the source offers before and after the fix."""

    def __init__(self, start: Tree, gold: Tree, roles: Roles, tests: Tree, errors: str) -> None:
        self._start = start
        self._gold = gold
        self._roles = roles
        self._uses = NameUses(file.data for file in tests.values())
        # A synthetic task's tests are the same on both sides, so they show nothing to be old.
        older = (path for path in tests if path.endswith(".py") and start.get(path) != gold.get(path))
        self._old_uses = NameUses(content(start, path) for path in older)
        self._missed = set(re.findall(r"""(?:attribute|keyword argument) ['"](\w+)""", errors))
        self._paths = [path for path in changes_between(start, gold) if roles.is_source(path) and path in gold]
        self._old_sources = [file.data for path, file in start.items() if roles.is_source(path)]

    def required(self) -> Iterator[_Descriptions]:
        """Yield the required names: those of modules, then members, parameters and keys."""
        yield from self._module_names()
        for path in self._paths:
            for owner in _classes(content(self._gold, path)):
                yield from (_located(options, path) for options in self._members(owner))
        yield from self._parameters()
        yield from self._keys()

    def _module_names(self) -> Iterator[_Descriptions]:
        """Yield the new modules, and the new names of modules, that the tests import or reach through an import."""
        starred = (f"{module}.{name}" for module in self._uses.star_imports for name in self._uses.variables)
        new_names = {name for path in self._paths for name in _offered(self._gold, path) - _offered(self._start, path)}
        reached = {tuple(name.split(".")) for name in {*self._uses.dotted, *starred}}
        prefixes = sorted({parts[:end] for parts in reached for end in range(1, len(parts) + 1)})
        for *package, name in prefixes:
            path = self._modules.get(".".join([*package, name]))
            if path and path not in self._start:
                yield [f"the new module `{path}`"]
            holder = self._modules.get(".".join(package))
            if holder and not path and name in new_names and self._gains(holder, name):
                yield _located(self._describe_top_level(name), holder)

    @cached_property
    def _modules(self) -> dict[str, str]:
        """The path of each of gold's modules, by every name under which it may be imported, relatively too."""
        modules = {}
        for path in filter(self._roles.is_source, self._gold):
            modules.update(dict.fromkeys(dotted_names([path], self._roles.recipe.roots), path))
        tails = {name.partition(".")[2]: path for name, path in modules.items() if "." in name}
        return tails | modules

    def _gains(self, path: str, name: str) -> bool:
        return self._offers(self._gold, path, name) and not self._offers(self._start, path, name)

    def _offers(self, tree: Tree, path: str, name: str) -> bool:
        """Tell whether a module has a name. With a star import, it is taken to have that of any changed module."""
        offered = _offered(tree, path)
        return name in offered or ("*" in offered and any(name in _offered(tree, other) for other in self._paths))

    def _describe_top_level(self, name: str) -> _Descriptions:
        """Describe a name by its definition, wherever among the changed files that is."""
        for statement in (node for path in self._paths for node in top_level_statements(content(self._gold, path))):
            if isinstance(statement, Function) and statement.name == name and not _is_overload(statement):
                return _signatures(name, statement)
            if isinstance(statement, ast.ClassDef) and statement.name == name:
                return _class_descriptions(statement)
        return [f"`{name}`"]

    def _members(self, owner: ast.ClassDef) -> Iterator[_Descriptions]:
        """Yield the new methods and attributes of a class that the tests use."""
        uses = self._uses
        is_named = owner.name in uses.variables | uses.attributes
        for name, node in _members_of(owner).items():
            is_used = name in uses.attributes or owner.name in uses.keywords.get(name, ())
            if not is_used or name.startswith("__") or name in self._old_members(owner):
                continue
            # Many classes have a `name` or a `get`, so it takes more to believe that a test means this one.
            is_new_use = name not in self._old_uses.attributes
            if name in self._missed or (is_new_use and (is_named or self._is_unheard_of(name))):
                yield _member_descriptions(f"{owner.name}.{name}", node)

    def _old_members(self, owner: ast.ClassDef) -> set[str]:
        """Return the members that a class of this name had before the fix, in any file, with those of its ancestors."""
        members: set[str] = set()
        lineage = [owner.name, *_base_names(owner)]
        for name in lineage:
            header = re.compile(rb"class %b\b" % name.encode())
            old_classes = (old for source in filter(header.search, self._old_sources) for old in _classes(source))
            for old in (old for old in old_classes if old.name == name):
                members.update(_members_of(old))
                lineage += [base for base in _base_names(old) if base not in lineage and len(lineage) < _MOST_ANCESTORS]
        return members

    def _parameters(self) -> Iterator[_Descriptions]:
        """Yield the new parameters of old functions that the tests pass, by keyword or by position."""
        added = list(self._added_parameters())
        passed_directly = {name for _, function, _, name in added if _word(function) in self._uses.keywords[name]}
        for path, function, node, name in added:
            positional = _positional(node)
            callers = self._uses.keywords[name]
            # A test may reach the function through a wrapper, such as a subclass or a function with `**kwargs`.
            is_new_keyword = name in self._missed or bool(callers and name not in self._old_uses.keywords)
            is_passed_on = is_new_keyword and name not in passed_directly and not _word(function).startswith("_")
            if name in positional and self._uses.most_arguments[_word(function)] > positional.index(name):
                signatures = _signatures(function, node)
                yield _located([f"the parameter `{name}` of {signature}" for signature in signatures], path)
            elif _word(function) in callers or is_passed_on:
                yield _located([f"the keyword argument `{name}` of `{function}`"], path)

    def _added_parameters(self) -> Iterator[tuple[str, str, Function, str]]:
        """Yield the path, name and definition of each function that gains a parameter, with that parameter."""
        for path in self._paths:
            old_functions = {function.name: function.node for function in definitions(content(self._start, path))}
            new_functions = {function.name: function.node for function in definitions(content(self._gold, path))}
            for name in (name for name in new_functions if name in old_functions):
                old, new = old_functions[name], new_functions[name]
                is_renaming = len(_positional(old)) == len(_positional(new))
                for parameter in _parameters(new):
                    is_only_renamed = (
                        is_renaming and parameter in _positional(new) and not self._uses.keywords[parameter]
                    )
                    if parameter not in _parameters(old) and not is_only_renamed:
                        yield path, name.removesuffix(".__init__"), new, parameter

    def _keys(self) -> Iterator[_Descriptions]:
        """Yield the new strings that the code looks for and the tests give, such as options and settings."""
        for path in self._paths:
            source = content(self._gold, path)
            spelled_as_code = {
                getattr(node, field, None) for node in nodes(source) for field in ("name", "arg", "attr")
            }
            for key in sorted(string_constants(source) - string_constants(content(self._start, path))):
                is_keyword = bool(self._uses.keywords.get(key))
                is_given = is_keyword or (key in self._uses.strings and key not in self._old_uses.strings)
                is_name = key in spelled_as_code or key in _offered(self._gold, path)
                if is_given and not is_name and _KEY.fullmatch(key) and self._is_unheard_of(key):
                    yield [f"the keyword argument `{key}`" if is_keyword else f"the string `{key}`"]

    def _is_unheard_of(self, name: str) -> bool:
        """Tell whether the starting tree's source never has a name, as an attribute, a definition or a string."""
        spelled = name.encode()
        use = re.compile(rb"""(?:[.'"]|def )%b(?![\w-])""" % re.escape(spelled))
        return not any(spelled in source and use.search(source) for source in self._old_sources)


def _located(descriptions: _Descriptions, path: str) -> _Descriptions:
    return [f"{description} in `{path}`" for description in descriptions]


def _offered(tree: Tree, path: str) -> set[str]:
    """Return the names that a module defines or imports at its top level. A star import gives `*`."""
    return names_bound_in(top_level_statements(content(tree, path)))


def _classes(source: bytes) -> list[ast.ClassDef]:
    return [node for node in nodes(source) if isinstance(node, ast.ClassDef)]


def _base_names(owner: ast.ClassDef) -> list[str]:
    return [ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in owner.bases]


def _members_of(owner: ast.ClassDef) -> dict[str, ast.AST]:
    """Map the attributes that a class's methods store, and the names that its body binds, to where they do so."""
    members: dict[str, ast.AST] = {
        node.attr: node
        for node in ast.walk(owner)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    return members | {name: statement for statement in owner.body for name in sorted(names_bound_in([statement]))}


def _member_descriptions(name: str, node: ast.AST) -> _Descriptions:
    is_property = any(re.search("property|setter", ast.unparse(part)) for part in getattr(node, "decorator_list", ()))
    return _signatures(name, node) if isinstance(node, Function) and not is_property else [f"the attribute `{name}`"]


def _class_descriptions(owner: ast.ClassDef) -> _Descriptions:
    """Describe a class with its constructor's parameters and its bases, and then with less."""
    bases = "`, `".join(map(ast.unparse, owner.bases))
    derivation = f", derived from `{bases}`," if bases else ""
    constructor = _members_of(owner).get("__init__")
    spellings = _signatures(owner.name, constructor) if isinstance(constructor, Function) else [f"`{owner.name}`"]
    return [*(f"the class {spelling}{derivation}" for spelling in spellings), f"`{owner.name}`"]


def _is_overload(function: Function) -> bool:
    return any(ast.unparse(decorator).endswith("overload") for decorator in function.decorator_list)


def _word(function: str) -> str:
    """Return the word by which a function, a method or a class is called."""
    return function.rpartition(".")[2]


def _positional(function: Function) -> list[str]:
    names = (node.arg for node in (*function.args.posonlyargs, *function.args.args))
    return [name for name in names if name not in ("self", "cls")]


def _parameters(function: Function) -> list[str]:
    return [*_positional(function), *(node.arg for node in function.args.kwonlyargs)]


def _signatures(name: str, function: Function) -> _Descriptions:
    """Describe a function with its defaults, with bare parameters, and by name. Its `def` line would be a leak."""
    arguments = copy.deepcopy(function.args)
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    kind = "the coroutine " if isinstance(function, ast.AsyncFunctionDef) else ""
    with_defaults = re.sub(r"^(self|cls)\b(, )?(/(, )?)?", "", ast.unparse(arguments))
    bare = ", ".join(_parameters(function))
    return [f"{kind}`{name}({with_defaults})`", f"{kind}`{name}({bare})`", f"`{name}`"]
