"""Gives doctests the verifier's examples in place of those in the source, which a patch can rewrite."""

from __future__ import annotations

import doctest
import json
import os
from typing import Any


class Doctests:
    """It stands in for `DocTestFinder.find`, so it serves pytest, `testmod` and `DocTestSuite` alike."""

    def __init__(self, sources: set[str], given: str) -> None:
        """If the file `given` exists, it has the examples by path and by doctest, as `found` does."""
        self.found: dict[str, dict[str, list[Any]]] = {}
        self._given: dict[str, dict[str, list[Any]]] | None = None
        if os.path.exists(given):
            with open(given) as file:
                self._given = json.load(file)
        find = doctest.DocTestFinder.find

        def replaced(finder: Any, owner: Any, *arguments: Any, **options: Any) -> list[doctest.DocTest]:
            tests, path = find(finder, owner, *arguments, **options), getattr(owner, "__file__", None)
            if path not in sources:
                return tests
            names = {**(options.get("globs") or vars(owner)), **(options.get("extraglobs") or {})}
            return self._swapped(tests, owner, names)

        doctest.DocTestFinder.find = replaced  # type: ignore[method-assign, assignment]

    def _swapped(self, tests: list[doctest.DocTest], module: Any, names: dict[str, Any]) -> list[doctest.DocTest]:
        path = os.path.relpath(module.__file__, "/work")
        self.found[path] = {test.name: list(map(_stored, test.examples)) for test in tests if test.examples}
        if self._given is None:
            return tests
        return [
            doctest.DocTest(_examples(module, name, stored), names, name, module.__file__, None, None)
            for name, stored in sorted(self._given.get(path, {}).items())
        ]


def _stored(example: doctest.Example) -> list[Any]:
    return [example.source, example.want, example.exc_msg, sorted(example.options.items())]


def _examples(module: Any, name: str, stored: list[Any]) -> list[doctest.Example]:
    """A right patch may do without a private helper, and then without its examples."""
    owner = module
    for part in name[len(module.__name__) + 1 :].split("."):
        if part.startswith("_") and not part.endswith("__") and not hasattr(owner, part):
            return [doctest.Example("pass", "")]
        owner = getattr(owner, part, None)
    return [doctest.Example(source, want, raised, options=dict(options)) for source, want, raised, options in stored]
