"""A pytest plugin that waits for a command with pytest already configured, just before the collection."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pytest


class Resumption:
    def __init__(self, wait: Callable[[], dict[str, Any]], plugins: Callable[[], Iterable[object]]) -> None:
        self._wait, self._plugins = wait, plugins

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config: Any = session.config
        # Its files would be shared by every copy.
        capture = config.pluginmanager.getplugin("capturemanager")
        capture.stop_global_capturing()
        request = self._wait()
        capture.start_global_capturing()
        for plugin in self._plugins():
            config.pluginmanager.register(plugin)
        config.getini("python_files")[:] = request["names"]
        # The parent had no `conftest.py`, since one may import the code under test.
        config.pluginmanager._dirpath2confmods.clear()
        config.pytest_load_initial_conftests(early_config=config)
        config.args[:] = request["folders"]
        capture.suspend_global_capture()
