import io
import tarfile

import pytest
from hypothesis import given

from swe_flywheel.environments.files.trees import load_tree, read_archive, store_tree
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.storage.blobs import Blobs
from tests.environments.files.strategies import trees
from tests.repositories import tree


@given(trees)
def test_a_stored_tree_comes_back_whole(tmp_path_factory, files):
    blobs = Blobs(str(tmp_path_factory.getbasetemp() / "blobs"))
    assert load_tree(blobs, store_tree(blobs, files)) == files


def hostile_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in ("../up", "/absolute", "link", "link/through", "fine"):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = (tarfile.SYMTYPE, "/", 0) if name == "link" else (b"0", "", 9)
            archive.addfile(member, io.BytesIO(b"123456789"))
    return buffer.getvalue()


def test_an_archive_cannot_leave_the_tree():
    assert set(read_archive(hostile_archive())) == {"link", "fine"}


def test_an_archive_that_exceeds_the_limit_is_refused():
    with pytest.raises(InputError, match="limit"):
        read_archive(hostile_archive(), limit=10)


def test_a_file_and_a_folder_displace_each_other():
    assert set(with_changes(tree({"tests": "x"}), tree({"tests/a.py": "y"}))) == {"tests/a.py"}
    assert set(with_changes(tree({"tests/a.py": "y"}), tree({"tests": "x"}))) == {"tests"}
