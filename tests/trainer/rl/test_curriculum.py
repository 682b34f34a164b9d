from collections import Counter
from types import SimpleNamespace

import pytest

from swe_flywheel.trainer.rl.curriculum import Curriculum, chance_of_mixed


def test_the_chance_of_a_mixed_group():
    assert chance_of_mixed(0, 0, 2) == pytest.approx(0.25)
    assert chance_of_mixed(5000, 5000, 8) == pytest.approx(1 - 2 / 2**8, abs=1e-3)
    assert chance_of_mixed(4, 4, 8) > chance_of_mixed(0, 0, 8) > chance_of_mixed(8, 0, 8) > 0


def test_tasks_that_are_sometimes_solved_come_most_and_none_is_given_up():
    solved = {f"{name} {n}": count for name, count in {"never": 0, "some": 3, "always": 8}.items() for n in range(10)}
    curriculum, chosen, efforts = Curriculum(dict.fromkeys(solved, (0, 0)), 8, "seed"), Counter(), Counter()
    for step in range(1, 301):
        groups = curriculum.choose(step, 2)
        assert groups == curriculum.choose(step, 2) and len(dict(groups)) == 2
        curriculum.update(SimpleNamespace(task=task, success=n < solved[task]) for task, _ in groups for n in range(8))
        chosen.update(task for task, _ in groups)
        efforts.update(effort for _, effort in groups)
    assert sum(count for task, count in chosen.items() if "some" in task) > 0.6 * 600 and len(chosen) == 30
    assert efforts == {"medium": 200, "high": 200, "max": 200}


def test_a_step_is_filled_even_from_one_task():
    assert Curriculum({"only": (0, 0)}, 8, "seed").choose(1, 2) == [("only", "medium"), ("only", "high")]
