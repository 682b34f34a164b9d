"""Writing out the set-up that pytest's fixtures do for a test, as plain statements around its body."""

import ast
import copy
import posixpath
from collections.abc import Collection, Iterable, Sequence

from swe_flywheel.environments.analysis.parameters import assignment, rows_of
from swe_flywheel.environments.analysis.slicing import ModuleBindings
from swe_flywheel.environments.analysis.syntax import Function, is_bare_constant
from swe_flywheel.infra.sandbox.protocol import File

_STAND_INS = b"""
import collections, contextlib, io, pathlib, tempfile, warnings
import hypothesis, py, pytest

@pytest.fixture
def tmp_path():
    return pathlib.Path(tempfile.mkdtemp())

@pytest.fixture
def tmpdir():
    return py.path.local(tempfile.mkdtemp())

@pytest.fixture
def monkeypatch():
    return pytest.MonkeyPatch()

@pytest.fixture
def recwarn():
    with warnings.catch_warnings(record=True) as recwarn:
        warnings.simplefilter('always')
        yield recwarn

@pytest.fixture
def capsys():
    class Capture:
        out, err = io.StringIO(), io.StringIO()
        def readouterr(self):
            return collections.namedtuple('Output', 'out err')(self.out.getvalue(), self.err.getvalue())
    with contextlib.redirect_stdout(Capture.out), contextlib.redirect_stderr(Capture.err):
        yield Capture()
"""
"""Plain versions of pytest's own fixtures, and the imports that our own code in a script needs."""


class UnknownFixture(Exception):
    """A test takes an argument that no fixture in its tree provides, as one of a plugin."""


class Fixtures:
    """The fixtures that one test can take."""

    def __init__(self, module: ModuleBindings, class_name: str, methods: Sequence[Function]) -> None:
        """`module` is the test's file, and `methods` are those of its class."""
        stand_ins = ModuleBindings({"conftest.py": File(_STAND_INS)}, "conftest.py", [])
        self._class_name = class_name
        self._methods = methods
        self.modules = [module, *map(module.neighbour, _conftest_paths(module.path)), stand_ins]
        """Where a fixture, and any name that one uses, is looked for, in order."""

    def around(self, body: list[ast.stmt], names: Iterable[str], given: Collection[str]) -> list[ast.stmt]:
        """Put the set-up of these fixtures, and of those that they take, around a body. `given` need none."""
        needed: dict[str, Function] = {}
        self._collect(names, {*given, "self", "request"}, needed)
        for name, fixture in reversed(needed.items()):
            request = _Request(self._class_name, self._parameters(fixture))
            statements = list(map(request.visit, body_of(fixture)))
            body = _continued(statements, name, body) or [*statements, *body]
        return body

    def _collect(self, names: Iterable[str], seen: set[str], needed: dict[str, Function]) -> None:
        """Add fixtures to `needed`, each after those that it takes."""
        for name in names:
            if name not in seen:
                seen.add(name)
                fixture = self._find(name)
                self._collect(argument_names(fixture), seen, needed)
                needed[name] = fixture

    def _find(self, name: str) -> Function:
        """Find the nearest fixture of this name."""
        in_modules = (module.find(spelling) for module in self.modules for spelling in _spellings(name))
        for function in [*self._methods, *(found[1] for found in in_modules if found)]:
            if isinstance(function, Function) and _fixture_name(function) == name:
                return function
        raise UnknownFixture(name)

    def _parameters(self, fixture: Function) -> list[ast.expr]:
        """Return the values of a parametrised fixture."""
        table = _option(fixture, "params")
        return rows_of(table, self.modules[0]) if table else []


def body_of(function: Function) -> list[ast.stmt]:
    """Return a copy of a function's statements, without its docstring."""
    return [copy.deepcopy(statement) for statement in function.body if not is_bare_constant(statement)]


def argument_names(function: Function) -> list[str]:
    """List the parameters that a function must be given."""
    positional = [*function.args.posonlyargs, *function.args.args]
    return [argument.arg for argument in positional[: len(positional) - len(function.args.defaults)]]


def _conftest_paths(path: str) -> list[str]:
    """List where a test file's `conftest.py` files may be, the nearest first."""
    folders = path.split("/")[:-1]
    return [posixpath.join(*folders[:depth], "conftest.py") for depth in range(len(folders), -1, -1)]


def _spellings(name: str) -> list[str]:
    """List the usual names of the function behind a fixture, which may be given its own name with `name=`."""
    return [name, f"_{name}", f"fixture_{name}", f"{name}_fixture", f"_{name}_fixture"]


def _fixture_name(function: Function) -> str | None:
    """Return the name under which a function is a fixture, or None if it is none."""
    if not any("fixture" in ast.unparse(decorator).partition("(")[0] for decorator in function.decorator_list):
        return None
    name = _option(function, "name")
    return str(name.value) if isinstance(name, ast.Constant) else function.name


def _option(fixture: Function, name: str) -> ast.expr | None:
    """Return a keyword argument of a fixture's decorator."""
    calls = (decorator for decorator in fixture.decorator_list if isinstance(decorator, ast.Call))
    return next((keyword.value for call in calls for keyword in call.keywords if keyword.arg == name), None)


def _continued(statements: list[ast.stmt], name: str, rest: list[ast.stmt]) -> list[ast.stmt] | None:
    """Put `rest` where a fixture returns or yields, and drop its clean-up. Return None if it does neither."""
    for index, statement in enumerate(statements):
        result = statement.value if isinstance(statement, ast.Expr) else statement
        if isinstance(result, ast.Return | ast.Yield):
            value = result.value
            binding = [assignment(name, value)] if value and ast.unparse(value) != name else []
            return [*statements[:index], *binding, *rest]
        if isinstance(statement, ast.With | ast.AsyncWith | ast.Try) and (
            inner := _continued(statement.body, name, rest)
        ):
            statement.body = inner
            return [*statements[:index], *(inner if isinstance(statement, ast.Try) else [statement])]
    return None


class _Request(ast.NodeTransformer):
    """Writes out what a fixture reads from `request`: its first parameter, and the test's class."""

    def __init__(self, class_name: str, parameters: Sequence[ast.expr]) -> None:
        owner = ast.Name("self", ast.Load())
        self._values: dict[str, ast.expr] = {
            "request.cls": owner,
            "request.instance": owner,
            "request.cls.__name__": ast.Constant(class_name),
        }
        if parameters:
            self._values["request.param"] = parameters[0]

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Return the value of such an attribute, and any other as it is."""
        value = self._values.get(ast.unparse(node))
        return copy.deepcopy(value) if value else self.generic_visit(node)
