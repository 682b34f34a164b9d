"""A pack of a task whose tree is stored in parts."""

from swe_flywheel.environments.execution.checkout import gold_tree
from swe_flywheel.environments.files.trees import store_tree
from swe_flywheel.flows.exchange.packs import read_pack, write_pack
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import open_home


def test_a_pack_carries_the_parts_and_mends_a_damaged_one(home, tmp_path):
    case = active_cases(home.store, "default")[0]
    gold = {**gold_tree(home, case.task), "data.bin": File(bytes(2 << 20))}
    case = case.but(task=case.task.but(snapshot=store_tree(home.blobs, gold)))
    write_pack(home, [case], pack := tmp_path / "tasks.pack")
    other = open_home(tmp_path / "other")
    (packed,) = read_pack(other, pack)
    assert gold_tree(other, packed.task) == gold
    part = min(other.blobs.parts_of([packed.task.snapshot]))
    (other.path / "blobs" / part[:2] / part).write_bytes(b"")
    assert list(read_pack(other, pack)) and other.blobs.is_intact(packed.task.snapshot)
