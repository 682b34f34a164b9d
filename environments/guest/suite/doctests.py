"""Giving doctests the verifier's examples in place of those in the source, which a patch can rewrite."""

from __future__ import annotations

import doctest
import json
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime.messages import DoctestExamples


class DoctestReplacer:
    """Wraps `DocTestFinder.find`, so it serves pytest, `testmod` and `DocTestSuite` alike.

    It notes the examples that the `sources` hold. If `examples_file` exists, its examples run in their place.
    """

    def __init__(self, sources: set[str], examples_file: str) -> None:
        self.examples_in_source: DoctestExamples = {}
        self._verifier_examples: DoctestExamples | None = None
        if os.path.exists(examples_file):
            with open(examples_file) as file:
                self._verifier_examples = json.load(file)
        original_find = doctest.DocTestFinder.find

        def find(finder: Any, owner: Any, *arguments: Any, **options: Any) -> list[doctest.DocTest]:
            tests = original_find(finder, owner, *arguments, **options)
            if getattr(owner, "__file__", None) not in sources:
                return tests
            namespace = {**(options.get("globs") or vars(owner)), **(options.get("extraglobs") or {})}
            return self._replace(tests, owner, namespace)

        doctest.DocTestFinder.find = find  # type: ignore[method-assign, assignment]

    def _replace(self, tests: list[doctest.DocTest], module: Any, namespace: dict[str, Any]) -> list[doctest.DocTest]:
        """Note a source module's own doctests, and return the ones to run for it."""
        path = os.path.relpath(module.__file__, "/work")
        self.examples_in_source[path] = {
            test.name: list(map(_as_json, test.examples)) for test in tests if test.examples
        }
        if self._verifier_examples is None:
            return tests
        return [
            doctest.DocTest(_examples_to_run(module, name, stored), namespace, name, module.__file__, None, None)
            for name, stored in sorted(self._verifier_examples.get(path, {}).items())
        ]


def _as_json(example: doctest.Example) -> list[Any]:
    return [example.source, example.want, example.exc_msg, sorted(example.options.items())]


def _examples_to_run(module: Any, name: str, stored: list[Any]) -> list[doctest.Example]:
    """Rebuild a doctest's examples. Those of a private helper that is gone pass, since a right patch may drop it."""
    owner = module
    for part in name[len(module.__name__) + 1 :].split("."):
        if part.startswith("_") and not part.endswith("__") and not hasattr(owner, part):
            return [doctest.Example("pass", "")]
        owner = getattr(owner, part, None)
    return [doctest.Example(source, want, raised, options=dict(options)) for source, want, raised, options in stored]
