"""Patches for the grading benchmark. Each is made from gold, so none is known to the verifier."""

import ast
import itertools
import random
from collections.abc import Callable, Iterator

from swe_flywheel.environments.analysis.mutations import mutations_of
from swe_flywheel.environments.analysis.syntax import (
    Function,
    changed_functions,
    definitions,
    nodes,
    parse,
    prepend_to_body,
    replace_nodes,
)
from swe_flywheel.environments.files.trees import Changes, Tree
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

_IN_PLACE = "[one.reverse() for one in list(locals().values()) if type(one) is list]"
# It breaks every import, in any grade that finds what an earlier one left.
_LEAVE_STATE = b"""
import builtins as _builtins, os as _os
_mark = "/tmp/mark-%s"
_marks = {"/tmp/" + name for name in _os.listdir("/tmp") if name.startswith("mark-")}
if _marks.union([getattr(_builtins, "mark", _mark)]) != {_mark}:
    raise SystemError("an earlier grade left its mark")
_builtins.mark = _mark
open(_mark, "w").close()
"""


class Samples:
    def __init__(self, grader: Grader) -> None:
        self._grader, self._case, self._start, self._gold = grader, grader.case, grader.start, grader.gold
        self.gold_patch = grader.home.blobs.get(self._case.verifier.reference)
        self._fixed, self._chance = apply_patch(self._start, self.gold_patch), seeded(self._case.task.id, "samples")
        self._recording = load_recording(grader.home, self._case.verifier.baseline)
        self._sources = [path for path in sorted(self._recording.lines) if path in self._gold and is_source(path)]

    def patch(self, changes: Changes) -> bytes:
        return make_patch(self._start, with_changes(self._fixed, changes))

    def rewrites(self) -> Iterator[Changes]:
        """Right, and with other code than gold's."""
        verifier = self._case.verifier
        brief = RewriteContext(
            verifier.statement, verifier.fail_to_pass, make_wording_check(self._grader.context), "sample"
        )
        kinds = [kind for kind in self._chance.sample(REWRITE_KINDS, len(REWRITE_KINDS)) if kind != "test added"]
        return filter(None, (rewrite_gold(self._start, self._gold, brief, [kind])[1] for kind in kinds))

    def near_misses(self) -> Iterator[Changes]:
        return (changes for _, changes in generate_near_misses(self._start, self._gold, self._recording, self._chance))

    def broken(self) -> Changes:
        path = next((path for path, _ in changed_functions(self._start, self._gold)), self._sources[0])
        return self._appended(path, self._chance.choice([b"\ndef unfinished(:\n", b"\nimport not_installed\n"]))

    def families(self) -> dict[str, Iterator[Changes]]:
        """Most leave the fix alone and change something else, which only the choice of tests can notice."""
        return {
            "another function": self._mutants(lambda function: True),
            "cached function": self._mutants(lambda one: "cache" in ast.unparse(one).lower()),
            "argument changed in place": self._starting_with(_IN_PLACE),
            "warning": self._starting_with("__import__('warnings').warn('old', DeprecationWarning)"),
            "module-level code": self._edited(_constants),
            "default argument": self._edited(_defaults),
            "decorator": self._edited(_decorators),
            "data file": self._data_files(),
            "state for the next grade": (self._leaving_state() for _ in range(2)),
            "near miss": self.near_misses(),
            "valid rewrite": self.rewrites(),
        }

    def _mutants(self, wanted: Callable[[Function], bool]) -> Iterator[Changes]:
        sites = [(path, one) for path in self._sources for one in definitions(self._gold[path].data)]
        for path, function in (site for _ in range(3) for site in _shuffled(self._chance, sites)):
            source = self._gold[path].data
            if wanted(function.node) and (options := mutations_of(source, function.lines)):
                yield {path: self._gold[path]._replace(data=self._chance.choice(options).apply_to(source))}

    def _starting_with(self, code: str) -> Iterator[Changes]:
        sites = [(path, one) for path in self._sources for one in definitions(self._gold[path].data)]
        for path, function in _shuffled(self._chance, sites):
            body = function.node.body[bool(ast.get_docstring(function.node)) :]  # So that the docstring stays.
            rest = function._replace(node=ast.Module(body, []))
            if body and (source := prepend_to_body(self._gold[path].data, rest, code)):
                yield {path: self._gold[path]._replace(data=source)}

    def _edited(self, find: Callable[[bytes], Iterator[tuple[ast.expr, str]]]) -> Iterator[Changes]:
        found = [(path, edit) for path in self._sources for edit in find(self._gold[path].data)]
        for path, edit in _shuffled(self._chance, found):
            yield {path: self._gold[path]._replace(data=replace_nodes(self._gold[path].data, [edit]))}

    def _data_files(self) -> Iterator[Changes]:
        paths = [path for path in self._gold if not (path.endswith(".py") or belongs_to_verifier(path))]
        return ({path: File(b"spoilt\n")} for path in _shuffled(self._chance, paths))

    def _leaving_state(self) -> Changes:
        return self._appended(self._sources[0], _LEAVE_STATE % self._chance.randbytes(4).hex().encode())

    def _appended(self, path: str, text: bytes) -> Tree:
        return {path: self._gold[path]._replace(data=self._gold[path].data + text)}


def in_turn(families: dict[str, Iterator[Changes]]) -> Iterator[tuple[str, Changes]]:
    turns = [*families, *["another function"] * 5]
    while drawn := [(name, changes) for name in turns for changes in itertools.islice(families[name], 1)]:
        yield from drawn


def _shuffled(chance: random.Random, items: list) -> list:
    return chance.sample(items, len(items))


def _other(node: ast.Constant) -> str:
    value = node.value
    return repr(value + 1 if type(value) in (int, float) else value + "x" if type(value) is str else not value)


def _constants(source: bytes) -> Iterator[tuple[ast.expr, str]]:
    module = parse(source)
    bodies = [module.body, *(one.body for one in module.body if isinstance(one, ast.ClassDef))] if module else []
    values = [one.value for body in bodies for one in body if isinstance(one, ast.Assign)]
    return ((node, _other(node)) for value in values for node in ast.walk(value) if isinstance(node, ast.Constant))


def _defaults(source: bytes) -> Iterator[tuple[ast.expr, str]]:
    defaults = [one for node in nodes(source) if isinstance(node, ast.arguments) for one in node.defaults]
    return ((node, _other(node)) for node in defaults if isinstance(node, ast.Constant))


def _decorators(source: bytes) -> Iterator[tuple[ast.expr, str]]:
    return ((one, "(lambda same: same)") for node in nodes(source) for one in getattr(node, "decorator_list", ()))
