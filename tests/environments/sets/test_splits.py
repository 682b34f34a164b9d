from swe_flywheel.environments.sets.splits import hashed_split


def test_splits_never_move():
    assert [hashed_split(name) for name in ("sqlparse", "toolz", "funcy", "humanize")] == [
        "train",
        "promotion",
        "train",
        "train",
    ]
