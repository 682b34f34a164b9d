"""First calls for public functions near the change that no test or doc calls."""

from __future__ import annotations

import inspect
import random
import re
import sys
from collections.abc import Callable, Collection, Iterator
from types import FunctionType

from ..recording.value_source import is_public

_FUNCTIONS = 8
_SAMPLES = {
    "bool": ["True", "False"],
    "int": ["3", "12", "40"],
    "float": ["2.5", "12.0", "0.75"],
    "str": ["'amber fig'", "'Kite-42'", "', '"],
    "bytes": ["b'amber 42'"],
}
_ANY = [*_SAMPLES["int"], *_SAMPLES["str"], "[4, 1, 7]", "['fig', 'amber']", "{'a': 1, 'b': 2}"]


def untested_functions(
    paths: list[str], focus: list[list[int]], called: Collection[str]
) -> list[tuple[FunctionType, bool]]:
    """The nearest first, each with whether gold changes it. `focus` has each change's file and lines."""
    files, found = {f"/work/{path}": number for number, path in enumerate(paths)}, []
    for name, module in sorted(sys.modules.items()):
        file = files.get(str(getattr(module, "__dict__", {}).get("__file__")))
        for title, one in vars(module).items() if file is not None and all(map(is_public, name.split("."))) else ():
            is_own = type(one) is FunctionType and (one.__module__, one.__name__) == (name, title)
            if is_own and title[0] != "_" and title not in called:
                line = inspect.unwrap(one).__code__.co_firstlineno
                found.append((min((abs(line - first) for f, first, _ in focus if f == file), default=line), one))
    return [(one, gap == 0) for gap, one in sorted(found, key=lambda pair: pair[0])[:_FUNCTIONS]]


def guesses(function: FunctionType, blind: bool, known: Callable[[str], str], chance: random.Random) -> Iterator[str]:
    """Arguments go by what tests give a parameter of that name, by annotation, and if `blind` by trial."""
    parameters = inspect.signature(function).parameters.values()
    positional = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    required = sum(one.default is one.empty for one in positional)
    while True:
        given = positional[: min(len(positional), required + chance.choice([0, 0, 1]))]
        arguments = [known(one.name) or _annotated(one, chance) or chance.choice(_ANY) * blind for one in given]
        call = f"import {function.__module__}\n{function.__module__}.{function.__name__}({', '.join(arguments)})"
        yield call if all(arguments) else ""


def applied(call: str, chance: random.Random) -> str:
    """A function that a call gives shows nothing until it is called."""
    return f"{call}({chance.choice(_ANY)})"


def _annotated(parameter: inspect.Parameter, chance: random.Random) -> str:
    annotation = parameter.annotation
    text = annotation.__name__ if annotation in (bool, int, float, str, bytes) else str(annotation)
    if items := re.fullmatch(r"(?i)[\w.]*(?:list|sequence|iterable)\[(int|float|str)\]", text):
        return f"[{', '.join(chance.sample(_SAMPLES[items[1]], 3))}]"
    return chance.choice(_SAMPLES.get(text, [""]))
