"""Taking a test out of its class: its set-up methods are written out, and `self` gives way to plain variables."""

import ast
import copy
from collections.abc import Iterator

from swe_flywheel.environments.analysis.parameters import assignment
from swe_flywheel.environments.analysis.slicing import ModuleBindings, names_bound_in
from swe_flywheel.environments.analysis.syntax import Function
from swe_flywheel.environments.guest.rules.assertions import callee_name, claim_of
from swe_flywheel.environments.statements.reproductions.fixtures import body_of

_SET_UP = ("setUpClass", "setup_class", "setUpTestData", "setUp", "asyncSetUp", "setup_method", "setup")
_INSTANCE = "case"
"""What stands for `self` where the test calls a method that the runner's own class provides."""
_MOST_ANCESTORS = 8


class TestClass:
    """The class of a test, with those of its ancestors that the tests' own files define."""

    __test__ = False  # pytest would otherwise collect the class by its name.

    def __init__(self, module: ModuleBindings, name: str) -> None:
        """An empty `name` stands for no class."""
        self._classes: list[ast.ClassDef] = []
        self._foreign_bases: list[ast.expr] = []
        self.modules: list[ModuleBindings] = []
        """The files that define the classes."""
        if name:
            self._add(module, ast.Name(name, ast.Load()))

    def _add(self, module: ModuleBindings, base: ast.expr) -> None:
        found = module.find(base.id) if isinstance(base, ast.Name) else None
        if found and isinstance(found[1], ast.ClassDef) and len(self._classes) < _MOST_ANCESTORS:
            self.modules.append(found[0])
            self._classes.append(found[1])
            for parent in found[1].bases:
                self._add(found[0], parent)
        elif ast.unparse(base) != "object":
            self._foreign_bases.append(base)

    @property
    def name(self) -> str:
        """The class's own name, or nothing."""
        return self._classes[0].name if self._classes else ""

    @property
    def decorators(self) -> list[ast.expr]:
        """The decorators of the class and its ancestors."""
        return [decorator for owner in self._classes for decorator in owner.decorator_list]

    def inherits(self, name: str) -> bool:
        """Tell whether a base from outside the tests' files has this name."""
        return any(ast.unparse(base).rpartition(".")[2] == name for base in self._foreign_bases)

    @property
    def methods(self) -> list[Function]:
        """The methods, with one that overrides another before it."""
        return [member for owner in self._classes for member in owner.body if isinstance(member, Function)]

    def flatten(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Put the class's variables, helpers and set-up before a test's body, and remove `self` from all of it."""
        if not self._classes:
            return body
        statements = [*self._set_up(), *copy.deepcopy(body)]  # What a node binds is cached, and is about to change.
        members = self._members_used_by(statements)
        rewriter = _WithoutSelf(_variable_names(members, statements))
        flat = rewriter.visit(ast.Module([*members, *statements], [])).body
        if rewriter.needs_instance and self._foreign_bases:
            flat.insert(0, assignment(_INSTANCE, ast.Call(self._foreign_bases[-1], [], [])))
        return list(flat)

    def _set_up(self) -> Iterator[ast.stmt]:
        """Yield the statements of the set-up methods, an ancestor's first."""
        for name in _SET_UP:
            for method in reversed([method for method in self.methods if method.name == name]):
                yield from (statement for statement in body_of(method) if callee_name(_call_in(statement)) != name)

    def _members_used_by(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Copy the class variables and helper methods that some statements use, each after those that it uses."""
        defined = {
            name: member
            for owner in reversed(self._classes)
            for member in owner.body
            for name in names_bound_in([member])
        }

        def used_by(code: ast.stmt, in_class: bool) -> Iterator[ast.stmt]:
            names = [attribute.attr for attribute in _own_attributes(code)]
            if in_class and not isinstance(code, Function):  # A class variable names the others without `self`.
                names += [node.id for node in ast.walk(code) if isinstance(node, ast.Name)]
            for name in names:
                if member := defined.pop(name, None):
                    plain = _as_plain_code(member)
                    yield from used_by(plain, in_class=True)
                    yield plain

        return [member for statement in statements for member in used_by(statement, in_class=False)]


def _variable_names(members: list[ast.stmt], statements: list[ast.stmt]) -> dict[str, str]:
    """Choose the variable that stands for each attribute of `self`, and rename the helper methods to match.

    It has the attribute's name, unless it would hide another, as `self.arrow` would hide the module `arrow`.
    """
    code = [*members, *statements]
    taken = {node.id for statement in code for node in ast.walk(statement) if isinstance(node, ast.Name)}
    stored = {node.attr for statement in code for node in _own_attributes(statement) if isinstance(node.ctx, ast.Store)}
    methods = {member.name: member for member in members if isinstance(member, Function)}
    names = {name: f"own_{name}" if name in taken else name for name in (*stored, *methods)}
    for name, method in methods.items():
        method.name = names[name]
    class_variables = names_bound_in(member for member in members if not isinstance(member, Function))
    return names | {name: name for name in class_variables}


def _call_in(statement: ast.stmt) -> ast.AST:
    return statement.value if isinstance(statement, ast.Expr) else statement


def _as_plain_code(member: ast.stmt) -> ast.stmt:
    """Copy a member of a class. A method becomes a function."""
    member = copy.deepcopy(member)
    if isinstance(member, Function):
        member.body = body_of(member) or [ast.Pass()]
        member.args.args = [argument for argument in member.args.args if argument.arg not in ("self", "cls")]
        binders = ("staticmethod", "classmethod")
        member.decorator_list = [node for node in member.decorator_list if ast.unparse(node) not in binders]
    return member


def _is_own_attribute(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def _is_method(node: ast.AST) -> bool:
    return isinstance(node, Function) and any(argument.arg in ("self", "cls") for argument in node.args.args)


def _own_attributes(node: ast.AST) -> Iterator[ast.Attribute]:
    """Yield each use of an attribute of `self`, except in a method that the test defines, which has its own."""
    if isinstance(node, ast.Attribute) and _is_own_attribute(node):
        yield node
    elif not _is_method(node):
        for child in ast.iter_child_nodes(node):
            yield from _own_attributes(child)


class _WithoutSelf(ast.NodeTransformer):
    """Turns `self.name` into the variable `name`, and the usual assertion methods into `assert` statements."""

    def __init__(self, variables: dict[str, str]) -> None:
        """`variables` has the variable's name for each attribute."""
        self._variables = variables
        self.needs_instance = False

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Visit a node's parts, unless it is a method, whose `self` is another."""
        return node if _is_method(node) else super().generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """Write an assertion method as `assert`, and drop the registration of a clean-up."""
        call = node.value
        if isinstance(call, ast.Call) and _is_own_attribute(call.func) and callee_name(call) not in self._variables:
            if callee_name(call) in ("addCleanup", "addClassCleanup"):
                return ast.Pass()
            if callee_name(call) == "assertIs" and len(call.args) > 1:
                return self.generic_visit(ast.Assert(ast.Compare(call.args[0], [ast.Is()], [call.args[1]])))
            if claim := claim_of(call):
                return self.generic_visit(ast.Assert(claim))
        return self.generic_visit(node)

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        """Unwrap a `subTest`, which would swallow the failure."""
        node.items = [item for item in node.items if callee_name(item.context_expr) != "subTest"]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Replace an attribute of `self` by its variable, or by that of an instance of the runner's class."""
        if not _is_own_attribute(node):
            return self.generic_visit(node)
        if node.attr in self._variables:
            return ast.Name(self._variables[node.attr], node.ctx)
        self.needs_instance = True
        return ast.Attribute(ast.Name(_INSTANCE, ast.Load()), node.attr, node.ctx)
