from contextlib import contextmanager

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.native.sandbox import NativeSandbox
from swe_flywheel.verifiers.grading.grader import Grader
from tests.verifiers.bench import Bench


@pytest.fixture
def api(home):
    return Flywheel(home.path, sandbox="native")


@pytest.fixture
def bench(home):
    return Bench(home)


@pytest.fixture
def task(bench):
    return bench.task.id


@pytest.fixture
def gold(home, bench):
    return home.blobs.get(bench.task.gold_patch).decode()


@pytest.fixture
def grades(monkeypatch):
    """For each call of a grader: the patch, whether it was quick, and whether any check had to run."""
    calls, grade = [], Grader.grade

    def counted(self, patch, quick=False):
        before = len(self.new_results())
        verdict = grade(self, patch, quick)
        calls.append((patch, quick, len(self.new_results()) > before))
        return verdict

    monkeypatch.setattr(Grader, "grade", counted)
    return calls


@pytest.fixture
def outage():
    """While it is entered, no sandbox starts."""

    def refuse(*arguments, **options):
        raise SandboxError("the sandbox is down")

    def begin():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(NativeSandbox, "run", refuse)
            patch.setattr(NativeSandbox, "start_session", refuse)
            yield

    return contextmanager(begin)
