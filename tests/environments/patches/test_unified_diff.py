import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.files.trees import safe_tree
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, apply_patch, make_patch
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from tests.environments.files.strategies import trees
from tests.repositories import tree

OLD, NEW = tree({"a.py": "one\ntwo\n", "b.py": "b\n"}), tree({"a.py": "one\nthree\n", "b.py": "c\n"})


@given(trees, trees)
def test_a_patch_turns_one_tree_into_the_other(old, new):
    assert apply_patch(old, make_patch(old, new)) == new


@given(st.data())
def test_a_damaged_patch_applies_or_is_refused_by_name(data):
    patch = make_patch(OLD, NEW)
    cut = data.draw(st.integers(0, len(patch)))
    try:
        result = apply_patch(OLD, patch[:cut] + data.draw(st.binary(max_size=5)) + patch[cut + 3 :])
    except PatchError as error:
        assert str(error).startswith("the patch") and "\n" not in str(error)
    else:
        assert result == safe_tree(result.items())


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
    old, new = ({path: File(file.data.replace(b"\n", ending)) for path, file in files.items()} for files in (OLD, NEW))
    assert apply_patch(old, saved(make_patch(old, new))) == new


def test_a_plain_diff_applies():
    assert apply_patch(OLD, b"--- a/b.py\t2020-01-01\n+++ b/b.py\n@@ -1 +1 @@\n-b\n+c\n")["b.py"] == NEW["b.py"]


def test_a_rename_applies():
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
