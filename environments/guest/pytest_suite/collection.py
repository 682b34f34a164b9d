"""A pytest plugin that collects what the project's own command would, where plain pytest would stop or miss tests."""

from __future__ import annotations

import itertools
import sys
import unittest
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from ..suite.selection import cases_in
from .versions import CollectionWarning, new_test, path_of

unknown_options: list[str] = []
"""Those of the project's options that no installed plugin takes."""


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    """Remove the options that nothing takes, with their values, so that they do not stop the run."""
    yield  # A `conftest.py` may add options.
    for option in parser.parse_known_and_unknown_args(args)[1]:
        if option.startswith("-") and option != "--" and option in args:
            start = args.index(option)
            end = start + 1
            if "=" not in option:
                end += len(list(itertools.takewhile(lambda word: not word.startswith("-"), args[end:])))
            del args[start:end]
            unknown_options.append(option)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Before a module is imported, unload any test modules of the same names from other folders."""
    if isinstance(collector, pytest.Module) and collector.config.getoption("importmode") != "importlib":
        root = path_of(collector).parent
        while (root / "__init__.py").exists():
            root = root.parent
        _unload_namesakes(root, collector.config)


def _unload_namesakes(root: Path, config: pytest.Config) -> None:
    """Unload the test modules and packages that would be imported in place of those in the folder `root`."""
    earlier_roots = vars(config).setdefault("flywheel_bases", [])
    if earlier_roots[-1:] == [root]:
        return
    names = {path.stem for path in root.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}
    clashing = set()
    for name in names - {"conftest"}:
        file = Path(getattr(sys.modules.get(name), "__file__", None) or "/")
        loaded = file.parent if file.name == "__init__.py" else file
        # Only what pytest's own additions to the path brought in, and never the code under test.
        if loaded.parent != root and loaded.parent in earlier_roots and _is_test(loaded):
            clashing.add(name)
    for name in [name for name in sys.modules if name.partition(".")[0] in clashing]:
        del sys.modules[name]
    if clashing:
        sys.path.insert(0, str(root))
    earlier_roots.append(root)


def _is_test(path: Path) -> bool:
    return any("test" in part or "spec" in part for part in path.parts[2:])


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None]:
    """Treat a script that exits when it is imported as one module that does not load, not as the end of the run."""
    collect = collector.collect

    def collect_without_exit() -> list[Any]:
        try:
            return list(collect())
        except SystemExit as error:
            raise collector.CollectError(f"SystemExit: {error}") from None

    if isinstance(collector, pytest.Module):
        vars(collector)["collect"] = collect_without_exit
    yield


def pytest_pycollect_makeitem(collector: Any, name: str, obj: Any) -> list[pytest.Function] | None:
    """Collect the cases that a module adds through unittest's `load_tests`, such as doctests."""
    if name != "load_tests" or not isinstance(collector, pytest.Module) or not callable(obj):
        return None
    try:
        suite = obj(unittest.TestLoader(), unittest.TestSuite(), "test*.py")
        cases = list(filter(_is_missed_by_pytest, cases_in(suite)))
    except Exception as error:
        collector.warn(CollectionWarning(f"load_tests raised {error!r}"))
        return []
    return [
        new_test(collector, f"{name}[{number}-{case.id()}]", _as_function(case)) for number, case in enumerate(cases)
    ]


def _is_missed_by_pytest(case: unittest.TestCase) -> bool:
    """Say whether a case is anything but an ordinary method of a module-level class, which pytest collects itself."""
    cls = type(case)
    is_module_level = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    return not is_module_level or cls.__init__ is not unittest.TestCase.__init__


def _as_function(case: unittest.TestCase) -> Callable[[], None]:
    """Wrap a unittest case as a test function that fails or skips as the case does."""

    def run() -> None:
        result = unittest.TestSuite([case]).run(unittest.TestResult())
        for _, trace in (*result.errors, *result.failures):
            pytest.fail(trace[-600:], pytrace=False)
        for _, reason in result.skipped:
            pytest.skip(reason)

    return run
