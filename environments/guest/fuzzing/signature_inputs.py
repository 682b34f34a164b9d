"""Guesses first calls for the public functions near a change that no test or doc calls."""

from __future__ import annotations

import inspect
import random
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from types import FunctionType, ModuleType

from ..recording.value_source import is_public

_MAX_FUNCTIONS = 8
_SAMPLES = {
    "bool": ["True", "False"],
    "int": ["3", "12", "40"],
    "float": ["2.5", "12.0", "0.75"],
    "str": ["'amber fig'", "'Kite-42'", "', '"],
    "bytes": ["b'amber 42'"],
}
_ANY_SAMPLE = [*_SAMPLES["int"], *_SAMPLES["str"], "[4, 1, 7]", "['fig', 'amber']", "{'a': 1, 'b': 2}"]


def untested_functions(
    paths: list[str], focus: Sequence[tuple[int, int, int]], called: Collection[str]
) -> list[tuple[FunctionType, bool]]:
    """Return the loaded public functions in `paths` that are not `called`, each with whether gold changes it.

    `focus` has the file and lines of each changed function. The functions nearest to one come first.
    """
    file_numbers = {f"/work/{path}": number for number, path in enumerate(paths)}
    with_gaps = []
    for module_name, module in sorted(sys.modules.items()):
        file = file_numbers.get(str(getattr(module, "__dict__", {}).get("__file__")))
        if file is None or not all(map(is_public, module_name.split("."))):
            continue
        changed_starts = [first_line for focus_file, first_line, _ in focus if focus_file == file]
        for function in _public_functions(module_name, module):
            if function.__name__ not in called:
                line = inspect.unwrap(function).__code__.co_firstlineno
                with_gaps.append((min((abs(line - start) for start in changed_starts), default=line), function))
    with_gaps.sort(key=lambda pair: pair[0])
    return [(function, gap == 0) for gap, function in with_gaps[:_MAX_FUNCTIONS]]


def _public_functions(module_name: str, module: ModuleType) -> Iterator[FunctionType]:
    """Yield the public functions that a module defines itself."""
    for name, value in vars(module).items():
        if type(value) is FunctionType and (value.__module__, value.__name__) == (module_name, name) and name[0] != "_":
            yield value


def guess_calls(
    function: FunctionType, any_type: bool, known_literal: Callable[[str], str], rng: random.Random
) -> Iterator[str]:
    """Yield calls of a function without end. A call is empty if one of its arguments could not be guessed.

    An argument is what the seeds give a parameter of that name, or else a sample of its annotated type, or else, if
    `any_type` is set, a sample of some common type.
    """

    def guess_argument(parameter: inspect.Parameter) -> str:
        argument = known_literal(parameter.name) or _sample_for_annotation(parameter.annotation, rng)
        if argument:
            return argument
        sample = rng.choice(_ANY_SAMPLE)
        return sample if any_type else ""

    positional = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    required = sum(parameter.default is parameter.empty for parameter in positional)
    module = function.__module__
    while True:
        count = required + rng.choice([0, 0, 1])
        arguments = [guess_argument(parameter) for parameter in positional[:count]]
        yield f"import {module}\n{module}.{function.__name__}({', '.join(arguments)})" if all(arguments) else ""


def call_the_result(call: str, rng: random.Random) -> str:
    """Extend a call that returns a function, which shows nothing by itself, so that it calls that function."""
    return f"{call}({rng.choice(_ANY_SAMPLE)})"


def _sample_for_annotation(annotation: type, rng: random.Random) -> str:
    """Return a literal of a simple type, or a list of such. Empty for any other annotation."""
    name = annotation.__name__ if annotation in (bool, int, float, str, bytes) else str(annotation)
    sequence = re.fullmatch(r"(?i)[\w.]*(?:list|sequence|iterable)\[(int|float|str)\]", name)
    if sequence:
        return f"[{', '.join(rng.sample(_SAMPLES[sequence[1]], 3))}]"
    return rng.choice(_SAMPLES.get(name, [""]))
