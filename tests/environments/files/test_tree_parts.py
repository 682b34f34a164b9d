"""Large trees in the store: what they share, and how damage and the first release's blobs are met."""

import json
import random
import zlib

import pytest

from swe_flywheel.environments.files.trees import is_same_tree, load_tree, store_tree, tree_digest
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.storage.blobs import Blobs


def data_files(count, size):
    draw = random.Random(0)
    return {f"pkg/{number}/data.bin": File(draw.randbytes(size)) for number in range(count)}


LARGE = data_files(40, 50_000) | {"empty": File(b""), "caf\udce9": File(b"x", 0o100755), "link": File(b"a", SYMLINK)}


@pytest.fixture
def blobs(tmp_path):
    return Blobs(str(tmp_path))


def first_release_bytes(tree):
    files = sorted(tree.items())
    listing = json.dumps([(path, file.mode, len(file.data)) for path, file in files])
    return b"".join([listing.encode(), b"\n", *(file.data for _, file in files)])


def empty(folder, name):
    (folder / name[:2] / name).write_bytes(b"")


def test_a_large_tree_comes_back_as_it_was(blobs):
    name = store_tree(blobs, LARGE)
    assert blobs.parts_of([name]) and load_tree(blobs, name) == LARGE


@pytest.mark.parametrize("count", [1, 20, 1000])
def test_ten_commits_take_little_more_than_one(blobs, count):
    tree = data_files(count, 10_000_000 // count)
    for commit in range(10):
        tree |= {f"pkg/{commit}/code.py": File(b"%d" % commit), "pkg/0/test.py": File(b"#" * commit)}
        store_tree(blobs, tree)
    assert sum(size for _, size in blobs.listing()) < 14_000_000 and len(blobs.listing()) < 150


def test_a_damaged_part_is_noticed_and_mended_by_storing_the_tree_again(blobs, tmp_path):
    name = store_tree(blobs, LARGE)
    empty(tmp_path, min(blobs.parts_of([name])))
    assert not blobs.is_intact(name)
    assert store_tree(blobs, LARGE) == name and blobs.is_intact(name)


def test_digests_and_the_names_of_small_trees_are_the_first_releases(blobs):
    small = data_files(3, 100)
    assert tree_digest(LARGE) == digest(first_release_bytes(LARGE))
    assert store_tree(blobs, small) == digest(zlib.compress(first_release_bytes(small)))


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_first_releases_blob_of_a_large_tree_is_known_as_the_same_tree(blobs, tmp_path, is_damaged):
    old = blobs.put(zlib.compress(first_release_bytes(LARGE)))
    if is_damaged:
        empty(tmp_path, old)
    assert not is_same_tree(blobs, old, store_tree(blobs, LARGE | {"other": File(b"")}))
    assert is_same_tree(blobs, old, store_tree(blobs, LARGE))
    assert load_tree(blobs, old) == LARGE
