"""A pytest plugin that lets a warm parent wait for commands with pytest already configured."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pytest

from ..suite.pytest_internals import capture_stopped, restart_collection

if TYPE_CHECKING:
    from ..runtime.messages import SuiteRequest


class PauseBeforeCollection:
    """Calls `wait` just before the collection, and goes on with the request that it returns and more `plugins`."""

    def __init__(self, wait: Callable[[], SuiteRequest], plugins: Callable[[], Iterable[object]]) -> None:
        self._wait = wait
        self._plugins = plugins

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Wait for a command, and then collect its files in place of the parent's."""
        config = session.config
        with capture_stopped(config):  # Or all copies of the parent would share its capture files.
            request = self._wait()
        for plugin in self._plugins():
            config.pluginmanager.register(plugin)
        # The parent had no `conftest.py`, since one may import the code under test.
        restart_collection(config, request["names"], request["folders"])
