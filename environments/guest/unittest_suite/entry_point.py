"""Starting the project's own test command in this process, and taking over where it turns to unittest.

The command prepares whatever its tests need, such as settings and databases. When it asks unittest's loader for any
tests, it gets the requested ones. When it begins to run a suite, we do that in its place and never return, so its own
results and exit status play no part.
"""

from __future__ import annotations

import os
import runpy
import sys
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..rules.ids import LABELS
from .loading import dotted_name, package_root

if TYPE_CHECKING:
    from ..runtime.messages import UnittestRequest

_LOADING_METHODS = ("discover", "loadTestsFromName", "loadTestsFromModule", "loadTestsFromTestCase")
_PROCESSES = "DJANGO_TEST_PROCESSES"
"""Unless it is 1, Django's runner may scatter the tests over several processes."""


class EntryPoint:
    """The project's test command. It calls `load` once for the cases, and `run` with its suite of them."""

    def __init__(
        self,
        load: Callable[[unittest.TestLoader], list[unittest.TestCase]],
        run: Callable[[unittest.TestSuite], NoReturn],
    ) -> None:
        self._load = load
        self._run = run
        self._originals: list[tuple[type, str, Any]] = []
        self.has_loaded = False

    def start(self, request: UnittestRequest, modules: list[str]) -> None:
        """Run the command for these modules, as Python would. This returns or raises only if it runs no suite."""
        labels = [label_of(path) for path in modules]
        words = [part for word in request["command"] for part in (labels if word == LABELS else [word])]
        os.chdir(Path("/work", request["folder"]))
        os.environ[_PROCESSES] = "1"
        self._intercept()
        try:
            if words[0] == "-m":
                sys.argv = words[1:]
                sys.path.insert(0, os.getcwd())
                runpy.run_module(words[1], run_name="__main__", alter_sys=True)
            else:
                script = Path("/work", words[0])
                sys.argv = [str(script), *words[1:]]
                sys.path.insert(0, str(script.parent))
                runpy.run_path(str(script), run_name="__main__")
        finally:
            self._release()

    def _intercept(self) -> None:
        def load(loader: unittest.TestLoader, *_: object, **__: object) -> unittest.TestSuite:
            return self._give_tests(loader)

        def discover(
            loader: unittest.TestLoader, start_dir: str, pattern: str = "", top_level_dir: str | None = None
        ) -> unittest.TestSuite:
            root = os.path.abspath(top_level_dir or start_dir)
            if os.path.isdir(root) and root not in sys.path:  # As unittest's own method does.
                sys.path.insert(0, root)
            return self._give_tests(loader)

        def run(suite: unittest.TestSuite, *_: object, **__: object) -> NoReturn:
            self._release()
            os.environ.pop(_PROCESSES, None)
            if not self.has_loaded:  # The command made its suite by hand.
                suite = unittest.TestSuite(self._load(unittest.TestLoader()))
            self._run(suite)

        for name in _LOADING_METHODS:
            self._replace(unittest.TestLoader, name, discover if name == "discover" else load)
        self._replace(unittest.TestSuite, "run", run)

    def _give_tests(self, loader: unittest.TestLoader) -> unittest.TestSuite:
        """Return all the cases the first time. The suite is never empty, or the command would look further."""
        cases: list[unittest.TestCase] = [unittest.FunctionTestCase(tuple)]
        if not self.has_loaded:
            self.has_loaded = True
            self._release()  # The modules may use the loader themselves.
            cases += self._load(loader)
            self._intercept()
        return unittest.TestSuite(cases)

    def _replace(self, cls: type, name: str, function: object) -> None:
        self._originals.append((cls, name, vars(cls)[name]))
        setattr(cls, name, function)

    def _release(self) -> None:
        """Give unittest its own methods back."""
        while self._originals:
            setattr(*self._originals.pop())


def label_of(path: str) -> str:
    """Return the dotted name by which the command is asked for a module."""
    file = Path("/work", path)
    return dotted_name(file, package_root(file))
