import shutil

import pytest

from tests.helpers import mine_into, open_home
from tests.repositories import TEST_TWICE, TWICE, commit


@pytest.fixture(scope="session")
def _home_with_a_build(tmp_path_factory):
    """It has mined one commit that changes nothing, so it holds a build with pytest alone, and no task."""
    folder = tmp_path_factory.mktemp("built")
    commit(folder / "seed", "Begin", TWICE | {"test_twice.py": TEST_TWICE})
    commit(
        folder / "seed",
        "Comment",
        {"twice.py": TWICE["twice.py"] + "# End.\n", "test_twice.py": TEST_TWICE + "# End.\n"},
    )
    home = open_home(folder / "home")
    assert not mine_into(home, folder / "seed", kinds=["commit"]).tasks
    home.store.engine.dispose()
    return home.path


@pytest.fixture(scope="session")
def new_built_home(tmp_path_factory, _home_with_a_build):
    """Opens a home with no tasks, in which a source with no dependencies needs no build. That halves its mining."""

    def open_copy(**settings):
        path = shutil.copytree(_home_with_a_build, tmp_path_factory.mktemp("copy") / "home", symlinks=True)
        return open_home(path, **settings)

    return open_copy


@pytest.fixture
def built_home(new_built_home):
    return new_built_home()
