import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.files.trees import checked, load_tree, read_archive, store_tree, with_changes
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, PatchError, apply_patch, hunks, make_patch
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.infra.storage.blobs import Blobs
from tests.repositories import tree

lines = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"caf\xe9\n", b"+++ x\r\n", b"--- y\n", b"end"]), max_size=8)
contents = st.one_of(lines.map(b"".join), st.binary(max_size=20))
paths = st.sampled_from(["a.py", "pkg/a.py", "café.py", 'a "b".txt', "with space", "raw\udcff", ".gitattributes"])
files = st.one_of(st.builds(File, contents, st.sampled_from([0o100644, 0o100755])), st.just(File(b"a.py", SYMLINK)))
trees = st.dictionaries(paths, files, max_size=4)
OLD, NEW = tree({"a.py": "one\ntwo\n", "b.py": "b\n"}), tree({"a.py": "one\nthree\n", "b.py": "c\n"})


@given(trees, trees)
def test_a_patch_turns_one_tree_into_the_other(old, new):
    assert apply_patch(old, make_patch(old, new)) == new


@given(trees)
def test_a_stored_tree_comes_back_whole(tmp_path_factory, files):
    blobs = Blobs(str(tmp_path_factory.getbasetemp() / "blobs"))
    assert load_tree(blobs, store_tree(blobs, files)) == files


@given(st.data())
def test_a_damaged_patch_applies_or_is_refused_by_name(data):
    patch = make_patch(OLD, NEW)
    cut = data.draw(st.integers(0, len(patch)))
    try:
        result = apply_patch(OLD, patch[:cut] + data.draw(st.binary(max_size=5)) + patch[cut + 3 :])
    except PatchError as error:
        assert str(error).startswith("the patch") and "\n" not in str(error)
    else:
        assert result == checked(result.items())


@given(lines, lines)
def test_hunks_rebuild_the_new_text(old, new):
    old, new = b"".join(old), b"".join(new)
    rebuilt = old.splitlines(True)
    for before, after in reversed(hunks(old, new)):
        rebuilt[before.start - 1 : before.stop - 1] = new.splitlines(True)[after.start - 1 : after.stop - 1]
    assert b"".join(rebuilt) == new


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "saved",
    [
        lambda patch: b"\xef\xbb\xbf" + patch,
        lambda patch: patch[:-1],
        lambda patch: b"\n\n" + patch + b"\n\n",
        lambda patch: patch.replace(b"\n", b"\r\n"),
        lambda patch: patch.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        lambda patch: patch.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")[:-2],
    ],
)
def test_a_patch_reads_alike_however_it_was_saved(saved, ending):
    old, new = ({path: File(file.data.replace(b"\n", ending)) for path, file in one.items()} for one in (OLD, NEW))
    assert apply_patch(old, saved(make_patch(old, new))) == new


def test_a_plain_diff_and_a_rename_apply():
    assert apply_patch(OLD, b"--- a/b.py\t2020-01-01\n+++ b/b.py\n@@ -1 +1 @@\n-b\n+c\n")["b.py"] == NEW["b.py"]
    rename = b"diff --git a/b.py b/c.py\nsimilarity index 100%\nrename from b.py\nrename to c.py\n"
    assert apply_patch(OLD, rename) == {"a.py": OLD["a.py"], "c.py": OLD["b.py"]}


def test_a_binary_file_that_the_diff_only_mentions_is_left_out():
    stub = b"diff --git a/x.pyc b/x.pyc\nnew file mode 100644\nindex 0000000..1234567\n"
    stub += b"Binary files /dev/null and b/x.pyc differ\n"
    assert apply_patch(OLD, stub + make_patch(OLD, NEW) + stub) == NEW


def test_a_patch_applies_whole_or_not_at_all():
    with pytest.raises(PatchError, match=r"does not apply.*b\.py"):
        apply_patch(OLD | {"b.py": NEW["b.py"]}, make_patch(OLD, NEW))


@pytest.mark.parametrize("path", ["../escape", ".git/config", "link/through"])
def test_a_patch_cannot_leave_the_tree(path):
    patch = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"
    with pytest.raises(PatchError):
        apply_patch({"link": File(b"/tmp", SYMLINK)}, patch.encode())


@pytest.mark.parametrize("patch", [b"x" * (MAX_PATCH_BYTES + 1), b"GIT binary patch\nliteral 99999999999\n"], ids=len)
def test_a_patch_past_the_limit_is_refused(patch):
    with pytest.raises(PatchError, match="limit"):
        apply_patch(OLD, patch)


def test_an_archive_cannot_leave_the_tree_or_pass_the_limit():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in ("../up", "/absolute", "link", "link/through", "fine"):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = (tarfile.SYMTYPE, "/", 0) if name == "link" else (b"0", "", 9)
            archive.addfile(member, io.BytesIO(b"123456789"))
    assert set(read_archive(buffer.getvalue())) == {"link", "fine"}
    with pytest.raises(InputError, match="limit"):
        read_archive(buffer.getvalue(), limit=10)


def test_a_file_and_a_folder_displace_each_other():
    assert set(with_changes(tree({"tests": "x"}), tree({"tests/a.py": "y"}))) == {"tests/a.py"}
    assert set(with_changes(tree({"tests/a.py": "y"}), tree({"tests": "x"}))) == {"tests"}
