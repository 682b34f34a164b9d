"""How far `on_threads` reads ahead in its shards."""

from swe_flywheel.infra.parallel.fanout import on_threads
from tests.helpers import open_home


def test_threads_run_only_so_far_ahead_of_their_reader(tmp_path):
    taken = []
    shards = (taken.append(number) or number for number in range(1000))
    results = on_threads(open_home(tmp_path, workers=2), lambda home, shard: -shard, shards)
    assert next(results) == 0 and len(taken) < 100
    assert list(results) == [-number for number in range(1, 1000)]
