"""A benchmark's repository is mined, graded and hardened, and never published or trained on."""

import pytest

from swe_flywheel import Flywheel, FlywheelError
from swe_flywheel.environments.sets.benchmarks import benchmarks_among
from swe_flywheel.environments.sources.diagnostics import list_sources
from swe_flywheel.flows import commands
from swe_flywheel.trainer.rl.curriculum import hold_back_unfit
from swe_flywheel.verifiers.grading.cases import active_cases
from swe_flywheel.verifiers.readiness import Offer
from swe_flywheel.verifiers.task_views import publish_set
from tests.helpers import open_home
from tests.repositories import write


@pytest.fixture
def denied(home, tmp_path):
    """The mined home, with its repository on the list."""
    config = write(tmp_path, {"f.toml": 'quality.deny = ["shop"]'}) / "f.toml"
    return open_home(home.path, quality={"deny": ["shop"]}), Flywheel(home.path, config=config, sandbox="native")


def test_a_name_is_on_the_list_however_it_is_spelled(tmp_path):
    home = open_home(tmp_path, quality={"deny": ["team/My_Shop/"]})
    assert benchmarks_among(home, ["my-shop", "shop"]) == ["my-shop"]


def test_mine_says_so_before_it_fetches(tmp_path, capsys):
    (tmp_path / "flask").mkdir()
    with pytest.raises(FlywheelError, match="has no tests"):
        commands.mine(open_home(tmp_path / "home"), tmp_path / "flask", [], None, 0, "default")
    assert capsys.readouterr().err.startswith("flask is a benchmark's repository")


def test_run_refuses_before_it_fetches(tmp_path):
    (tmp_path / "flask").mkdir()
    home = open_home(tmp_path / "home")
    with pytest.raises(FlywheelError, match=r"never trained on: flask; .*quality\.deny"):
        commands.run(home, tmp_path / "flask", 1, None, None, "default")
    assert list_sources(home) == []


@pytest.mark.parametrize("method", ["train", "reward_dataset"])
def test_a_trainer_is_refused_before_anything_is_hardened(denied, method):
    home, flywheel = denied
    with pytest.raises(FlywheelError, match="never trained on: shop"):
        getattr(flywheel, method)()
    assert {case.verifier.version for case in active_cases(home.store, "default")} == {1}


def test_its_tasks_are_held_back_from_every_trainer(denied):
    home, _ = denied
    offer = hold_back_unfit(home, Offer(active_cases(home.store, "default")))
    assert not offer.cases and "quality.deny" in offer.summary()


def test_its_tasks_are_not_published_and_fail_no_gate(denied):
    assert publish_set(denied[0], "default") is None
