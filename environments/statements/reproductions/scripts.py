"""Writing the scripts that may reproduce a target test's failure with no test runner and none of the tests' files."""

import ast
import builtins
import copy
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from swe_flywheel.environments.analysis.excerpts import find_test_definition
from swe_flywheel.environments.analysis.parameters import Case, cases_of, likeliest_first, with_case
from swe_flywheel.environments.analysis.slicing import ModuleBindings, names_bound_in, names_used
from swe_flywheel.environments.analysis.syntax import Function, is_bare_constant, parse_code
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.assertions import callee_name
from swe_flywheel.environments.guest.rules.ids import TestId
from swe_flywheel.environments.guest.rules.trees import content
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.statements.reproductions import django_setup
from swe_flywheel.environments.statements.reproductions.checks import Cut, checks_in, cut_to, single_passes
from swe_flywheel.environments.statements.reproductions.classes import TestClass
from swe_flywheel.environments.statements.reproductions.fixtures import (
    Fixtures,
    UnknownFixture,
    argument_names,
    body_of,
)

_MOST_LINES = 50
_MOST_CHARACTERS = 2500
_MOST_CASES = 3
_MOST_CHECKS = 12
_CHANGES_THE_SURROUNDINGS = re.compile(r"patch|object|dict|(override|modify)_\w+|freeze_time")
"""Decorators that also work as context managers, such as `mock.patch.object`."""
_WARNING = re.compile(r"[\w.]*Warning\b")
_Import = ast.Import | ast.ImportFrom
_Item = TypeVar("_Item")


class FailingTest(NamedTuple):
    """A test function, and how its cases fail without the fix."""

    location: str
    """The `path::name` where the function is written."""
    ids: Sequence[str]
    error: str
    """That of the first case."""


def scripts_for(test: FailingTest, start: Tree, gold: Tree, roles: Roles) -> Iterator[str]:
    """Yield short scripts that each end in one of a test's assertions, the likeliest to fail first.

    For each assertion the shortest version comes first. There are none if the test cannot be written out.
    """
    definition = find_test_definition(gold, test.location)
    if definition is None:
        return
    old_definition = find_test_definition(start, test.location)
    with suppress(UnknownFixture, RecursionError):
        writer = _ScriptWriter(test, definition.node, gold, roles)
        old_file = content(start, TestId(test.location).path).decode(errors="replace").replace('"', "'")
        yield from writer.scripts(old_file, old_definition.node if old_definition else None)


class _ScriptWriter:
    """Writes the scripts of one test function."""

    def __init__(self, test: FailingTest, function: Function, gold: Tree, roles: Roles) -> None:
        self._test = test
        self._function = function
        path = TestId(test.location).path
        test_files = {path: file for path, file in gold.items() if path.endswith(".py") and roles.is_test(path)}
        roots = list(roles.recipe.roots)
        if django_setup.uses_django(gold, path):
            test_files = {path: file for path, file in test_files.items() if not django_setup.holds_models(path)}
            roots.append(django_setup.application_folder(gold, path)[0])
        self._module = ModuleBindings({**test_files, path: gold[path]}, path, roots)
        # An inherited test is set up by the class that its id names.
        owner = TestId(test.ids[0] if TestId(test.ids[0]).path == path else test.location)
        self._class = TestClass(self._module, "".join(owner.qualified_name.split(".")[-2:-1]))
        if django_setup.uses_django(gold, path):
            with_database = not self._class.inherits(django_setup.CLASS_WITHOUT_DATABASE)
            self._preamble = django_setup.preamble(gold, path, with_database)
        else:  # A project's settings may turn warnings into errors.
            self._preamble = "import warnings\nwarnings.simplefilter('error')" if _WARNING.match(test.error) else ""
        self._fixtures = Fixtures(self._module, self._class.name, self._class.methods)
        self._decorators = [*function.decorator_list, *self._class.decorators]

    def scripts(self, old_file: str, old_function: Function | None) -> Iterator[str]:
        """Yield the scripts. The arguments are the test's file and its function as they were before the commit."""
        old_statements = [old_function, *self._class.flatten(body_of(old_function))] if old_function else []
        old_code = "\n".join(ast.unparse(ast.fix_missing_locations(statement)) for statement in old_statements)
        cases = likeliest_first(
            cases_of(self._function, self._class.decorators, self._module), old_file, self._test.ids
        )
        by_case = [self._scripts_by_check(case, old_code) for case in cases[:_MOST_CASES]]
        for versions in take_turns(by_case):
            yield from versions

    def _scripts_by_check(self, case: Case, old_code: str) -> Iterator[list[str]]:
        """Yield the versions of each assertion's script: first that of the one that failed, then the commit's own."""
        body = self._written_out(case)
        failed_line = _unspaced(self._test.error.partition(": ")[2])

        def rank(check: ast.stmt) -> tuple[bool, bool]:
            code = ast.unparse(check)
            return not (failed_line and _unspaced(code).startswith(failed_line)), code in old_code

        for check in sorted(checks_in(body), key=rank)[:_MOST_CHECKS]:
            for one_pass in single_passes(body, check, old_code):
                versions = (self._script(cut_to(one_pass, check, cut)) for cut in Cut)
                yield list(dict.fromkeys(filter(None, versions)))

    def _written_out(self, case: Case) -> list[ast.stmt]:
        """Return the body of one case of the test, with all that its class, decorators and fixtures do for it."""
        body = body_of(self._function)
        names = [name for name in argument_names(self._function) if name not in ("self", "cls")]
        calls = [decorator for decorator in self._decorators if isinstance(decorator, ast.Call)]
        contexts = []
        for call in reversed(calls):
            if _CHANGES_THE_SURROUNDINGS.fullmatch(callee_name(call)):
                mock = ast.Name(names.pop(0), ast.Store()) if names and _passes_a_mock(call) else None
                contexts.append(ast.withitem(copy.deepcopy(call), mock))
            elif callee_name(call) == "usefixtures":
                names += [str(name.value) for name in call.args if isinstance(name, ast.Constant)]
        if contexts:
            body = [ast.With(contexts, body, lineno=0)]
        body = self._fixtures.around(body, names, given=case)
        return self._class.flatten(with_case(body, case))

    def _script(self, body: list[ast.stmt]) -> str | None:
        """Add the imports and helpers that a body uses, and write it out. Return None if that makes it long."""
        is_async = any(map(_awaits, body))
        adapter = _AsScript(self._module.path, keeps_nonlocal=is_async)
        body = adapter.visit(ast.Module(copy.deepcopy(body), [])).body
        free_names = {name for statement in body for name in names_used(statement)} - names_bound_in(body)
        definitions = adapter.visit(ast.Module(copy.deepcopy(self._definitions(free_names)), [])).body
        imports = [statement for statement in definitions if isinstance(statement, _Import)]
        helpers = [statement for statement in definitions if not isinstance(statement, _Import)]
        steps = [statement for statement in (*helpers, *body) if not isinstance(statement, ast.Pass)]
        if not steps:
            return None
        if is_async:
            main, run = parse_code("async def main(): pass\nasyncio.run(main())").body
            assert isinstance(main, ast.AsyncFunctionDef)
            main.body, steps = steps, [main, run]
            imports.append(ast.Import([ast.alias("asyncio")]))
        code = _laid_out(steps)
        script = "\n\n".join(filter(None, [self._preamble, _import_lines(imports, code), code]))
        lines = sum(bool(line.strip()) for line in code.splitlines())
        return script if lines <= _MOST_LINES and len(script) <= _MOST_CHARACTERS else None

    def _definitions(self, names: set[str]) -> list[ast.stmt]:
        """Return the statements that define these names, each from the first of the test's files that has it."""
        modules = dict.fromkeys([self._module, *self._class.modules, *self._fixtures.modules])
        statements: list[ast.stmt] = []
        for module in modules:
            statements += module.prelude(names, set())
            names = names - names_bound_in(statements) - vars(builtins).keys()
        return statements


def take_turns(queues: Iterable[Iterable[_Item]]) -> Iterator[_Item]:
    """Yield the first item of each queue, then the second of each, and so on. Empty items are left out."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))


def _unspaced(code: str) -> str:
    return re.sub(r"""[\s'"]""", "", code)


def _passes_a_mock(decorator: ast.Call) -> bool:
    """Tell whether a `patch` decorator gives the test an argument, which it does unless it is told what to put in."""
    expected = {"patch": 1, "object": 2}.get(callee_name(decorator))
    return len(decorator.args) == expected and all(keyword.arg != "new" for keyword in decorator.keywords)


def _awaits(node: ast.AST) -> bool:
    """Tell whether code has to be inside a coroutine."""
    if isinstance(node, ast.Await | ast.AsyncWith | ast.AsyncFor) or getattr(node, "is_async", False):
        return True
    return not isinstance(node, Function) and any(map(_awaits, ast.iter_child_nodes(node)))


def _laid_out(statements: list[ast.stmt]) -> str:
    """Write statements as source, with a blank line on both sides of a definition."""
    texts = []
    for statement in statements:
        text = ast.unparse(ast.fix_missing_locations(statement))
        texts.append(f"\n{text}\n" if isinstance(statement, Function | ast.ClassDef) else text)
    return re.sub(r"(?m)^( *class .*:\n)\n|(\n\n)\n", r"\1\2", "\n".join(texts)).strip()


def _import_lines(imports: Iterable[_Import], code: str) -> str:
    """Write imports in their usual order, with those from one module on one line, and no submodule that is not used."""
    plain = set()
    by_module = defaultdict[tuple[str | None, bool], set[str]](set)
    for statement in imports:
        names = set(map(ast.unparse, statement.names))
        if isinstance(statement, ast.Import):
            plain |= {f"import {name}" for name in names}
        else:
            by_module[statement.module, "*" not in names] |= names
    unused = {line for line in plain if line.partition(".")[0] in plain - {line} and line.split()[-1] not in code}
    merged = (f"from {module} import {', '.join(sorted(names))}" for (module, _), names in by_module.items())
    return "\n".join([*sorted(plain - unused), *sorted(merged)])


class _AsScript(ast.NodeTransformer):
    """Adapts code from a test's file and function to the top level of a script."""

    def __init__(self, path: str, keeps_nonlocal: bool) -> None:
        self._path = path
        self._keeps_nonlocal = keeps_nonlocal

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Replace `__file__` by a path in the test's folder, since tests find their data by it."""
        if node.id != "__file__":
            return node
        folder, slash, _ = self._path.rpartition("/")
        return ast.Constant(f"{folder}{slash}example.py")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Name the test's folder where the code would work it out from `__file__`."""
        if ast.unparse(node).endswith("dirname(__file__)") and callee_name(node) == "dirname":
            return ast.Constant(self._path.rpartition("/")[0] or ".")
        return self.generic_visit(node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.stmt:
        """Follow the test's variables, which have become global."""
        return node if self._keeps_nonlocal else ast.Global(node.names)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        """Drop an assertion's message, which is no part of what is asked for."""
        node.msg = None
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """Replace a docstring, which may tell of the fix, by `pass`."""
        return ast.Pass() if is_bare_constant(node) else self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Visit a node's parts, and then drop each `pass` that its body can do without."""
        super().generic_visit(node)
        body = getattr(node, "body", None)
        if isinstance(body, list):
            body[:] = [statement for statement in body if not isinstance(statement, ast.Pass)] or body[:1]
        return node
