"""Loading the requested test modules, and giving each of their cases an id like pytest's."""

from __future__ import annotations

import importlib
import os
import sys
import unittest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..rules.ids import TestId
from ..suite.selection import cases_in
from .results import describe_error

if TYPE_CHECKING:
    from ..runtime.messages import UnittestRequest


class Test(NamedTuple):
    """One of unittest's cases, with its id."""

    id: str
    case: unittest.TestCase


class ModuleLoader:
    """Imports each requested module apart, so that one that fails costs only its own tests."""

    def __init__(self, request: UnittestRequest, modules: list[str]) -> None:
        self._modules = modules
        self._test_files = {f"/work/{path}" for path in request["all_modules"]}
        self._tests: dict[tuple[type, str], list[Test]] = {}
        self.uncollected: dict[str, str] = {}
        """The error of each file that did not load."""
        self.passed_over: dict[str, str] = {}
        """The files that were skipped whole, each with the cause."""

    def load(self, loader: unittest.TestLoader) -> list[unittest.TestCase]:
        """Load the modules with the project's loader, and return their cases."""
        cases: list[unittest.TestCase] = []
        for path in self._modules:
            try:
                cases += self._load_module(loader, path)
            except unittest.SkipTest as skip:
                self.passed_over[path] = f"Skipped: {skip}"
            except BaseException as error:  # Such as `SystemExit`, or the one by which pytest skips a module.
                self.uncollected[path] = describe_error(error)
        return cases

    def tests_in(self, suite: unittest.TestSuite) -> list[Test]:
        """Return those of our tests that the project's runner kept in its suite, in its order.

        A runner may drop a case that two modules hold, but here it has an id in each, whichever files were requested.
        """
        kept = dict.fromkeys(map(_key, cases_in(suite)))
        return [test for key in kept for test in self._tests.get(key, ())]

    def _load_module(self, loader: unittest.TestLoader, path: str) -> list[unittest.TestCase]:
        module = importlib.import_module(_importable_name(Path("/work", path)))
        if os.path.realpath(module.__file__ or "") != os.path.realpath(f"/work/{path}"):
            raise ImportError(f"the name {module.__name__} is taken by {module.__file__}")
        earlier_errors = len(loader.errors)
        cases = list(cases_in(loader.loadTestsFromModule(module, pattern="test*.py")))
        if len(loader.errors) > earlier_errors:  # Its `load_tests` failed.
            raise ImportError(str(loader.errors[-1]).strip().splitlines()[-1])
        own_cases = [case for case in cases if not self._is_from_another_test_module(type(case), module)]
        for case in own_cases:
            self._tests.setdefault(_key(case), []).append(Test(_id_of(path, case), case))
        return own_cases

    def _is_from_another_test_module(self, cls: type, module: Any) -> bool:
        """Say whether a class was only imported from a module that runs it itself."""
        origin = sys.modules.get(cls.__module__)
        is_there = getattr(origin, cls.__name__, None) is cls
        return origin is not module and is_there and getattr(origin, "__file__", None) in self._test_files


def dotted_name(path: Path, root: Path) -> str:
    """Return the name under which a file is imported from the folder `root`."""
    parts = path.relative_to(root).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def package_root(path: Path) -> Path:
    """Return the nearest folder around a file that is no package."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _importable_name(path: Path) -> str:
    """Name a module from the nearest folder on the import path, and if it can, from one that is no package."""
    import_path = {Path(os.path.abspath(entry)) for entry in sys.path}
    roots = [folder for folder in path.parents if folder in import_path]
    outside_packages = [folder for folder in roots if not (folder / "__init__.py").exists()]
    return dotted_name(path, (outside_packages or roots)[0])


def _key(case: unittest.TestCase) -> tuple[type, str]:
    return type(case), case.id()


def _id_of(path: str, case: unittest.TestCase) -> str:
    """Return `path::Class::method`. A case with another name, such as a doctest, has that in brackets."""
    cls = type(case)
    prefix, _, method = case.id().rpartition(".")
    if prefix == f"{cls.__module__}.{cls.__qualname__}":
        return TestId.of(path, cls.__name__, method)
    return TestId.of(path, f"{cls.__name__}[{case.id()}]")
