"""A pytest plugin that collects what the project's own command would, where plain pytest would stop or look away."""

from __future__ import annotations

import itertools
import sys
import unittest
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

unknown_options: list[str] = []
"""Those of the project's options that no installed plugin takes."""


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None]:
    yield  # A `conftest.py` may add options.
    for option in [word for word in parser.parse_known_and_unknown_args(args)[1] if word.startswith("-")]:
        if option in args and option != "--":
            place = args.index(option)
            values = list(itertools.takewhile(lambda word: not word.startswith("-"), args[place + 1 :]))
            del args[place : place + 1 + (len(values) if "=" not in option else 0)]
            unknown_options.append(option)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """Forget what another folder's modules of the same names left, so that both folders can be collected."""
    if isinstance(collector, pytest.Module) and collector.config.getoption("importmode") != "importlib":
        base = collector.path.parent
        while (base / "__init__.py").exists():
            base = base.parent
        _give_way_to(base, collector.config)


def _give_way_to(base: Path, config: Any) -> None:
    seen = vars(config).setdefault("flywheel_bases", [])
    if seen[-1:] == [base]:
        return
    names = {path.stem for path in base.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()}
    places = {name: Path(getattr(sys.modules.get(name), "__file__", None) or "/") for name in names - {"conftest"}}
    tops = {name: path.parent if path.name == "__init__.py" else path for name, path in places.items()}
    # Only what pytest's own additions to the path brought in, and never the code under test.
    clashing = {name for name, top in tops.items() if top.parent != base and top.parent in seen and _is_test(top)}
    for name in [name for name in sys.modules if name.partition(".")[0] in clashing]:
        del sys.modules[name]
    if clashing:
        sys.path.insert(0, str(base))
    seen.append(base)


def _is_test(path: Path) -> bool:
    return any("test" in part or "spec" in part for part in path.parts[2:])


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None]:
    """A script that exits when it is imported is one module that does not load, and not the end of the run."""
    collect = collector.collect

    def without_exit() -> list[Any]:
        try:
            return list(collect())
        except SystemExit as error:
            raise collector.CollectError(f"SystemExit: {error}") from None

    if isinstance(collector, pytest.Module):
        vars(collector)["collect"] = without_exit
    yield


def pytest_pycollect_makeitem(collector: Any, name: str, obj: Any) -> list[pytest.Function] | None:
    """The cases that a module adds through unittest's `load_tests`, such as doctests."""
    if name != "load_tests" or not isinstance(collector, pytest.Module) or not callable(obj):
        return None
    try:
        cases = list(filter(_is_unseen, _flattened(obj(unittest.TestLoader(), unittest.TestSuite(), "test*.py"))))
    except Exception as error:
        collector.warn(pytest.PytestCollectionWarning(f"load_tests raised {error!r}"))
        return []
    return [
        pytest.Function.from_parent(collector, name=f"{name}[{number}-{case.id()}]", callobj=_runner(case))
        for number, case in enumerate(cases)
    ]


def _flattened(suite: Any) -> Iterator[unittest.TestCase]:
    for test in suite or ():
        yield from _flattened(test) if isinstance(test, unittest.TestSuite) else [test]


def _is_unseen(case: unittest.TestCase) -> bool:
    """Not an ordinary method of a class that its module names, which pytest collects there."""
    kind = type(case)
    is_named = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return not is_named or kind.__init__ is not unittest.TestCase.__init__


def _runner(case: unittest.TestCase) -> Callable[[], None]:
    def run() -> None:
        result = unittest.TestSuite([case]).run(unittest.TestResult())
        for _, trace in (*result.errors, *result.failures):
            pytest.fail(trace[-600:], pytrace=False)
        for _, reason in result.skipped:
            pytest.skip(reason)

    return run
