"""A pytest plugin that tells the coverage map which test or shared fixture is running."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NoReturn

import pytest

from ..suite.coverage_map import CoverageMapper, Fixture, Owner
from ..suite.pytest_internals import PRIVATE_PACKAGE, active_fixtures, runs_class_setup

_IMMUTABLE = (str, bytes, int, float, bool)


class CoveragePlugin:
    """Applies a request's `map`."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._mapper = CoverageMapper(paths)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None]:
        """Count the set-up and tear-down of a fixture that outlives one test for that fixture.

        An error at the end of a session or package goes to whichever test is the last, so that tear-down is shared.
        """
        if fixturedef.scope == "function":
            yield
            return
        fixture = Fixture(fixturedef.argname)
        interrupted: list[Owner] = []
        if isinstance(self._mapper.owner, Fixture):  # That one asks for this one while it is being set up.
            self._mapper.note_use(self._mapper.owner, fixture)

        def enter(owner: Owner) -> None:
            interrupted.append(self._mapper.owner)
            self._mapper.count_for(owner)

        def leave() -> None:
            self._mapper.count_for(interrupted.pop())

        fixturedef.addfinalizer(leave)  # The last finaliser to be added is the first to run.
        enter(fixture)
        yield
        leave()
        fixturedef.addfinalizer(lambda: enter(None if fixturedef.scope in ("session", "package") else fixture))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """Note the fixtures that this test has used, and those through which it could affect others."""
        for name, scope, value in active_fixtures(item):
            self._mapper.note_use(item.nodeid, Fixture(name))
            if _links_tests(item, name, scope, value):
                self._mapper.note_link(item.nodeid, name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        """Make the map in place of the usual run."""
        self._mapper.write_map(lambda: self._run_tests(session.items))

    def _run_tests(self, items: list[pytest.Item]) -> None:
        for item, following in zip(items, [*items[1:], None]):
            self._mapper.count_for(item.nodeid)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)


def _links_tests(item: Any, name: str, scope: str, value: object) -> bool:
    """Say whether tests can affect each other through a fixture. One without a value may set up a class or module."""
    if runs_class_setup(name):
        return bool(item.cls.setUpClass.__module__.partition(".")[0] != "unittest")
    if value is None:
        return scope in ("class", "module")
    return scope != "function" and not isinstance(value, _IMMUTABLE) and PRIVATE_PACKAGE not in repr(type(value))
