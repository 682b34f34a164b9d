import shutil

import pytest

from swe_flywheel import Flywheel
from swe_flywheel.environments.sets.membership import member_record
from tests.helpers import flywheel, open_home
from tests.verifiers.bench import RIGHT, TESTED_INPUTS_ONLY, Bench


@pytest.fixture(scope="session")
def hardened(tmp_path_factory, mined_shop):
    """The set `one` has a task whose first verifier passed a wrong patch, and whose second does not."""
    mined_shop[0].store.engine.dispose()
    copy = shutil.copytree(mined_shop[0].path, tmp_path_factory.mktemp("exchange") / "home", symlinks=True)
    bench = Bench(open_home(copy, audit={"inputs": 200, "near_misses": 3}))
    bench.home.store.add(member_record("one", bench.task))
    bench.flywheel = Flywheel(copy, sandbox="native")
    bench.flywheel.sets_freeze("one", as_is=True)
    assert [bench.submit(edit)["verdict"] for edit in (TESTED_INPUTS_ONLY, RIGHT)] == ["pass", "pass"]
    bench.harden()
    assert bench.verdict(TESTED_INPUTS_ONLY) == "fail"
    return bench


@pytest.fixture(scope="session")
def images(docker_sandbox, hardened):
    built, _ = flywheel("images", "build", "--set", "one", "--home", hardened.home.path)
    assert len(built["images"]) == 1 and built["failed"] == {}
    return built["images"]
