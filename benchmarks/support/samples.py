"""Patches for the grading benchmark. Each is made from gold with its own seed, so the verifier has seen none."""

import ast
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import (
    Definition,
    Function,
    changed_functions,
    definitions,
    is_bare_constant,
    nodes,
    parse,
    prepend_to_body,
    replace_nodes,
    split_docstring,
)
from swe_flywheel.environments.files.trees import Changes
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.roles.path_kinds import is_source
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.audit.overspecified_tests import make_wording_check
from swe_flywheel.verifiers.baselines.measurement import load_recording
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.probes.near_misses import generate_near_misses
from swe_flywheel.verifiers.probes.rewrites import REWRITE_KINDS, RewriteContext, rewrite_gold

Item = TypeVar("Item")
NodeEdit = tuple[ast.expr, str]
"""An expression, and the code to put in its place."""

_COMMONEST_FAMILY = "another function"
_EXTRA_TURNS = 5
_MUTANTS_PER_FUNCTION = 3
_REVERSE_LIST_ARGUMENTS = "[value.reverse() for value in list(locals().values()) if type(value) is list]"
_WARN = "__import__('warnings').warn('old', DeprecationWarning)"
_NEW_DEFINITIONS = b"\nimport cmath\n_SAMPLE_TURN = cmath.tau\n"
_LEAVE_STATE = b"""
import builtins as _builtins, os as _os
_mark = "/tmp/mark-%s"
_marks = {"/tmp/" + name for name in _os.listdir("/tmp") if name.startswith("mark-")}
if _marks.union([getattr(_builtins, "mark", _mark)]) != {_mark}:
    raise SystemError("an earlier grade left its mark")
_builtins.mark = _mark
open(_mark, "w").close()
"""
"""Code that leaves a mark on disk and in memory, and breaks the import if it finds the mark of another grade."""


class Samples:
    """Draws changes to one task's fixed tree. All its methods share one seeded generator, so their order matters."""

    def __init__(self, grader: Grader) -> None:
        verifier = grader.case.verifier
        self.gold_patch = grader.home.blobs.get(verifier.reference)
        self._context = grader.context
        self._start = grader.start
        self._gold = grader.gold
        self._fixed = apply_patch(self._start, self.gold_patch)
        self._chance = seeded(grader.case.task.id, "samples")
        self._recording = load_recording(grader.home, verifier.baseline)
        self._sources = [path for path in sorted(self._recording.lines) if path in self._gold and is_source(path)]

    def patch(self, changes: Changes) -> bytes:
        """Return the patch that applies gold's fix and then these changes."""
        return make_patch(self._start, with_changes(self._fixed, changes))

    def rewrites(self) -> Iterator[Changes]:
        """Draw changes that keep the fix right, with other code than gold's."""
        verifier = self._context.verifier
        context = RewriteContext(verifier.statement, verifier.fail_to_pass, make_wording_check(self._context), "sample")
        kinds = [kind for kind in self._shuffled(REWRITE_KINDS) if kind != "test added"]
        rewrites = (rewrite_gold(self._start, self._gold, context, [kind]) for kind in kinds)
        return (changes for _, changes in rewrites if changes)

    def near_misses(self) -> Iterator[Changes]:
        """Draw changes that leave the fix almost right."""
        return (changes for _, changes in generate_near_misses(self._start, self._gold, self._recording, self._chance))

    def broken(self) -> Changes:
        """Draw a change that stops the fixed module from being imported."""
        path = next((path for path, _ in changed_functions(self._start, self._gold)), self._sources[0])
        return self._append(path, self._chance.choice([b"\ndef unfinished(:\n", b"\nimport not_installed\n"]))

    def mixed(self) -> Iterator[tuple[str, Changes]]:
        """Yield changes of every family, each with its family's name. The families take turns until all run out.

        Most leave the fix alone and change something else, which a wrong choice of tests would miss.
        """
        families = {
            _COMMONEST_FAMILY: self._mutate_functions(lambda function: True),
            "cached function": self._mutate_functions(lambda function: "cache" in ast.unparse(function).lower()),
            "argument changed in place": self._prepend_to_functions(_REVERSE_LIST_ARGUMENTS),
            "warning": self._prepend_to_functions(_WARN),
            "module-level code": self._edit_expressions(_change_constants),
            "default argument": self._edit_expressions(_change_defaults),
            "decorator": self._edit_expressions(_disable_decorators),
            "docstring": self._edit_expressions(_reword_docstrings),
            "new definitions": (self._append(path, _NEW_DEFINITIONS) for path in self._shuffled(self._sources)),
            "data file": self._spoil_data_files(),
            "state for the next grade": (self._leave_state() for _ in range(2)),
            "near miss": self.near_misses(),
            "valid rewrite": self.rewrites(),
        }
        turns = [*families, *[_COMMONEST_FAMILY] * _EXTRA_TURNS]
        while drawn := [(name, changes) for name in turns for changes in itertools.islice(families[name], 1)]:
            yield from drawn

    def _mutate_functions(self, is_chosen: Callable[[Function], bool]) -> Iterator[Changes]:
        functions = self._functions()
        for _ in range(_MUTANTS_PER_FUNCTION):
            for path, function in self._shuffled(functions):
                source = self._gold[path].data
                if is_chosen(function.node) and (mutations := mutations_of(source, function.lines)):
                    yield self._replace_file(path, self._chance.choice(mutations).apply_to(source))

    def _prepend_to_functions(self, code: str) -> Iterator[Changes]:
        """Put `code` at the top of one function at a time, below its docstring."""
        for path, function in self._shuffled(self._functions()):
            _, body = split_docstring(function.node)
            if not body:
                continue
            node = copy.copy(function.node)
            node.body = body
            if source := prepend_to_body(self._gold[path].data, function._replace(node=node), code):
                yield self._replace_file(path, source)

    def _edit_expressions(self, find_edits: Callable[[bytes], Iterator[NodeEdit]]) -> Iterator[Changes]:
        edits = [(path, edit) for path in self._sources for edit in find_edits(self._gold[path].data)]
        for path, edit in self._shuffled(edits):
            yield self._replace_file(path, replace_nodes(self._gold[path].data, [edit]))

    def _spoil_data_files(self) -> Iterator[Changes]:
        paths = [path for path in self._gold if not (path.endswith(".py") or belongs_to_verifier(path))]
        return ({path: File(b"spoilt\n")} for path in self._shuffled(paths))

    def _leave_state(self) -> Changes:
        return self._append(self._sources[0], _LEAVE_STATE % self._chance.randbytes(4).hex().encode())

    def _functions(self) -> list[tuple[str, Definition]]:
        return [(path, function) for path in self._sources for function in definitions(self._gold[path].data)]

    def _append(self, path: str, code: bytes) -> Changes:
        return self._replace_file(path, self._gold[path].data + code)

    def _replace_file(self, path: str, data: bytes) -> Changes:
        return {path: self._gold[path]._replace(data=data)}

    def _shuffled(self, items: Sequence[Item]) -> list[Item]:
        return self._chance.sample(items, len(items))


def _another_value(constant: ast.Constant) -> str:
    """Return the code of a value that differs from the constant's."""
    value = constant.value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(value + 1)
    if isinstance(value, str):
        return repr(value + "x")
    return repr(not value)


def _change_constants(source: bytes) -> Iterator[NodeEdit]:
    """Yield an edit for each constant in an assignment at the top of the module or of one of its classes."""
    module = parse(source)
    if not module:
        return
    classes = [statement for statement in module.body if isinstance(statement, ast.ClassDef)]
    statements = itertools.chain(module.body, *(definition.body for definition in classes))
    for statement in statements:
        if isinstance(statement, ast.Assign):
            constants = (node for node in ast.walk(statement.value) if isinstance(node, ast.Constant))
            yield from ((constant, _another_value(constant)) for constant in constants)


def _change_defaults(source: bytes) -> Iterator[NodeEdit]:
    defaults = [default for node in nodes(source) if isinstance(node, ast.arguments) for default in node.defaults]
    return ((default, _another_value(default)) for default in defaults if isinstance(default, ast.Constant))


def _reword_docstrings(source: bytes) -> Iterator[NodeEdit]:
    docstrings = (node.value for node in nodes(source) if is_bare_constant(node))
    return ((docstring, '"Reworded."') for docstring in docstrings)


def _disable_decorators(source: bytes) -> Iterator[NodeEdit]:
    decorators = (decorator for node in nodes(source) for decorator in getattr(node, "decorator_list", ()))
    return ((decorator, "(lambda same: same)") for decorator in decorators)
