"""Every use that our plugins make of pytest's private names, so that a new release breaks only this module.

The pytest in a sandbox is whichever release its build installed, from 4 on. `restart_collection` is written for 7
and later. A warm parent uses it only where gold's tests pass with it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The host imports this module too, and may have no pytest.
    import pytest

PRIVATE_PACKAGE = "_pytest"
"""The package that holds pytest's implementation."""
REWRITING_LOADER = "rewrite.py"
"""The file of the import hook that reads test modules in order to rewrite their assertions."""
_CLASS_SETUP_FIXTURE = "_unittest_setUpClass"


@contextmanager
def capture_stopped(config: pytest.Config) -> Iterator[None]:
    """Close the files that capture output, and open new ones afterwards."""
    capture: Any = config.pluginmanager.getplugin("capturemanager")
    capture.stop_global_capturing()
    yield
    capture.start_global_capturing()


def restart_collection(config: Any, module_names: list[str], paths: list[str]) -> None:
    """Point a configured pytest at other files, and load their `conftest.py` files as it would have at its start."""
    config.getini("python_files")[:] = module_names
    config.pluginmanager._dirpath2confmods.clear()
    config.pytest_load_initial_conftests(early_config=config)
    config.args[:] = paths
    config.pluginmanager.getplugin("capturemanager").suspend_global_capture()


def active_fixtures(item: pytest.Item) -> list[tuple[str, str, object]]:
    """List the name, scope and value of each fixture that a running test has set up."""
    request = getattr(item, "_request", None) or getattr(item, "fixture_request", None)  # A doctest's, before pytest 8.
    definitions = getattr(request, "_fixture_defs", {})
    return [(name, fixture.scope, (fixture.cached_result or [None])[0]) for name, fixture in definitions.items()]


def runs_class_setup(fixture_name: str) -> bool:
    """Say whether this is the fixture through which pytest calls a unittest class's `setUpClass`."""
    return fixture_name.startswith(_CLASS_SETUP_FIXTURE)
