"""Patches as tools, people and models write them. The tools are the real `git` and `diff`."""

import difflib
import random
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swe_flywheel.environments.files.trees import write_tree
from swe_flywheel.environments.guest.rules.paths import belongs_to_verifier
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.environments.patches.unified_diff import MAX_PATCH_BYTES, apply_patch, make_patch
from swe_flywheel.infra.sandbox.protocol import File
from tests.helpers import patch_of
from tests.repositories import git, tree

CODE = "src/pkg/names.py"
OLD_CODE = "import re\n\n\ndef first(text):\n    return text[0]\n\n\n\ndef last(text):\n    return text[-1]\n"
OLD = tree({CODE: OLD_CODE, "src/pkg/gone.py": "x = 1\n", "names.py": "root = True\n", "tests/test_a.py": "a = 1\n"})
FIXED = OLD | tree({CODE: OLD_CODE.replace("text[0]", "text[:1]")})
NEW = {path: file for path, file in FIXED.items() if "gone" not in path}
NEW |= tree({"src/pkg/new one.py": "y = 2\n", "top.py": "z = 3\n", "fresh/café.py": "w = 4\n"})
FIX = make_patch(OLD, FIXED)
HEADER = f"--- a/{CODE}\n+++ b/{CODE}\n"
CHANGE = " def first(text):\n-    return text[0]\n+    return text[:1]\n"


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """The folders `old` and `new`, and `repository` with the change staged on a commit of `old`."""
    root = tmp_path_factory.mktemp("copies")
    for name, files in (("old", OLD), ("new", NEW), ("repository", OLD)):
        write_tree(files, root / name)
    for command in ("init -q", "add -A", "commit -qm old", "rm -rq ."):
        git(root / "repository", *command.split())
    write_tree(NEW, root / "repository")
    git(root / "repository", "add", "-A")
    return root


def output(folder, command):
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True).stdout


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"git -C repository diff --cached {option}"
            for option in ("--no-prefix", "-U0", "-U1", "--color", "-p --stat")
        ),
        "git -C repository diff --cached --src-prefix=before/ --dst-prefix=after/",
        "git -C repository -c diff.mnemonicPrefix=true diff --cached",
        "git diff --no-index old new",
        "diff -ruN old new",
        "TZ=EST5 diff -ruN $PWD/old $PWD/new",
        "cd new && diff -ruN ../old .",
        "cd old && diff -ruN . ../new",
    ],
)
def test_a_diff_of_two_trees_applies_whatever_its_prefixes(copies, command):
    assert apply_patch(OLD, output(copies, command)) == NEW


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"{CODE}.bak", CODE),
        (CODE, f"{CODE}.new"),
        ("/tmp/names.py", CODE),
        (f"/work/{CODE}.orig", f"/work/{CODE}"),
        (f"./{CODE}~", f"./{CODE}"),
        ("pkg/names.py.bak", "pkg/names.py"),
        (f"a/{CODE}.bak", f"b/{CODE}"),
    ],
)
def test_a_diff_against_a_copy_changes_the_file_itself(old, new):
    patch = f"--- {old}\t2024-05-01 10:00:00 +0000\n+++ {new}\t2024-05-01 10:01:00 +0000\n@@ -4,2 +4,2 @@\n{CHANGE}"
    assert apply_patch(OLD, patch.encode()) == FIXED


@pytest.mark.parametrize(
    "command", ["format-patch --stdout -C --find-copies-harder -3", "log -p --reverse --binary -3"]
)
def test_a_series_of_commits_applies_in_its_order(tmp_path, command):
    noise = random.Random(0).randbytes(4000) + b"\0"
    start = OLD | {"data.bin": File(noise)}
    second = FIXED | {"data.bin": File(noise + b"more"), "copy.py": OLD[CODE], "util.py": File(b"a\n")}
    third = second | {"util.py": File(b"b\n", 0o100755)}
    last = {path.replace("pkg/names", "pkg/words"): file for path, file in third.items()}
    git(tmp_path, "init", "-q")
    for files in (start, second, third, last):
        git(tmp_path, "rm", "-rq", "--ignore-unmatch", ".")
        write_tree(files, tmp_path)
        git(tmp_path, "add", "-A")
        git(tmp_path, "commit", "-qm", "Mend it\n\n- one thing\n+ another")
    assert apply_patch(start, output(tmp_path, f"git {command}")) == last


@pytest.mark.parametrize(
    "patch",
    [
        FIX.decode().rstrip(),
        FIX.decode().rstrip() + "\n",
        re.sub(r" +\n", "\n", FIX.decode()),
        f"{FIX.decode()}\nWhat changed:\n- an empty text works\n---\n",
        *(HEADER + header + CHANGE for header in ("@@ -4,1 +4,1 @@\n", "@@ -4,9 +4,7 @@\n", "@@ -40,2 +40,2 @@\n")),
        *(HEADER + header + CHANGE for header in ("@@\n", "@@ ... @@\n", "@@ def first(text):\n")),
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE[1:]}",
        f"*** Begin Patch\n*** Update File: {CODE}\n@@\n{CHANGE}*** End Patch\n",
        f"{HEADER}@@ -5 +5 @@\n-    return text[0]\n+    return 0\n"
        f"{HEADER}@@ -5 +5 @@\n-    return 0\n+    return text[:1]\n",
    ],
    ids=lambda patch: "",
)
def test_a_patch_whose_meaning_is_certain_applies(patch):
    assert apply_patch(OLD, patch.encode()) == FIXED


def test_a_patch_that_lost_its_files_carriage_returns_applies():
    old, new = ({CODE: File(files[CODE].data.replace(b"\n", b"\r\n"))} for files in (OLD, FIXED))
    assert apply_patch(old, FIX) == new


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("after", [b"", FIX])
def test_no_line_of_a_new_file_is_dropped_for_a_wrong_count(count, after):
    patch = b"--- /dev/null\n+++ b/n.py\n@@ -0,0 +1,%d @@\n+a = 1\n+b = 2\n+raise SystemExit\n" % count
    assert apply_patch(OLD, patch + after)["n.py"].data == b"a = 1\nb = 2\nraise SystemExit\n"


@pytest.mark.parametrize(
    "patch",
    [
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE.replace('first', 'First')}",
        f"{HEADER}@@ -4,3 +4,3 @@\n{CHANGE} pass\n",
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE.replace('-    ', '-  ')}",
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE}...\n+raise SystemExit\n",
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE}\n-never there\n",
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE}@@ -4,2 +4,2 @@\n{CHANGE}",
        f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE}@@ -9,2 +9,3 @@\n def last(text):\n",
        f"{HEADER}@@\n \n+x = 1\n \n",
        f"{HEADER}+x = 1\n",
        f"@@ -1 +1 @@\n-a\n+b\n{FIX.decode()}",
        f"{FIX.decode()}*** names.py\n--- names.py\n***************\n*** 1 ****\n! root = True\n",
        "--- /dev/null\n+++ b/n.py\n@@ -0,0 +1,2 @@\n+a = 1\nraise SystemExit\n",
        "--- /dev/null\n+++ b/n.py\n@@ -0,0 +1 @@\n+a = 1\nraise SystemExit\n",
        "--- /dev/null\n+++ b/n.py\n@@ -0,0 +1 @@\n+a = 1\n raise SystemExit\n",
        f"--- a/{CODE}\n+++ /dev/null\n@@ -1 +0,0 @@\n-import re\n",
        "--- /dev/null\n+++ b/names.py\n@@ -0,0 +1 @@\n+a = 1\n",
        "--- /dev/null\n+++ /etc/n.py\n@@ -0,0 +1 @@\n+a = 1\n",
    ],
    ids=lambda patch: "",
)
def test_a_patch_that_would_need_a_guess_is_refused_whole(patch):
    with pytest.raises(PatchError):
        apply_patch(OLD, patch.encode())


texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "@@ d\n", " e\n", "+f\n"]), min_size=1, max_size=14)


@settings(max_examples=300)
@given(texts, texts, st.integers(0, 3), st.integers(-3, 3), st.integers(-3, 3), st.booleans())
def test_wrong_counts_and_stripped_blanks_never_give_another_text(old, new, context, more_old, more_new, strips):
    def miscounted(header):
        counts = (
            max(int(count or 1) + more, 1) if count != "0" else 0
            for count, more in ((header[2], more_old), (header[4], more_new))
        )
        return f"@@ -{header[1]},{next(counts)} +{header[3]},{next(counts)} @@"

    patch = "".join(difflib.unified_diff(old, new, "a/a.py", "b/a.py", n=context))
    patch = re.sub(r"(?m)^@@ -(\d+),?(\d*) \+(\d+),?(\d*) @@", miscounted, patch)
    patch = re.sub(r"(?m)^ $", "", patch).rstrip() if strips else patch
    try:
        assert apply_patch({"a.py": File("".join(old).encode())}, patch.encode())["a.py"].data.decode() == "".join(new)
    except PatchError:
        assert context == 0 or not "".join(old).strip()


def test_hunks_in_ignored_files_never_decide_whether_a_patch_applies():
    cut = "def test_cut():\n    assert 0\n"
    base = OLD | tree({"tests/test_a.py": f"a = 1\n{cut}", "tests/test_cut.py": cut, "tests/data": "x"})
    edits = {
        "tests/test_a.py": ("", "def test_new():\n    pass\n"),
        "tests/test_cut.py": ("0", "1"),
        "tests/data": None,
    }
    patch = FIX + patch_of(base, edits)
    patched = apply_patch(OLD, patch, belongs_to_verifier)
    assert patched[CODE] == FIXED[CODE] and patched["tests/test_a.py"].data == b"a = 1\ndef test_new():\n    pass\n"
    with pytest.raises(PatchError, match="does not apply"):
        apply_patch(OLD, patch)


def test_leftovers_do_not_count_towards_the_limit():
    def adding(*paths):
        lines = (b"+" + b"x" * 1023 + b"\n") * (MAX_PATCH_BYTES >> 10)
        return b"".join(b"--- /dev/null\n+++ b/%b\n@@ -0,0 +1,8192 @@\n%b" % (path, lines) for path in paths) + FIX

    assert apply_patch(OLD, adding(b"py/pyvenv.cfg", b"py/bin/x"), belongs_to_verifier)[CODE] == FIXED[CODE]
    with pytest.raises(PatchError, match="limit"):
        apply_patch(OLD, adding(b"py/bin/x"), belongs_to_verifier)


CREATION = "--- /dev/null\n+++ b/n.py\n@@ -0,0 +1 @@\n+a = 1\n"
EDIT = f"{HEADER}@@ -4,2 +4,2 @@\n{CHANGE}"


@pytest.mark.parametrize("hunk", [CREATION, EDIT, EDIT.replace("+4,2", "+4,7")], ids=["new", "edit", "miscounted"])
@pytest.mark.parametrize(
    "code", ["LIMIT = 1/0", "@boom", "# c\nraise X", "\nraise X", "    x, y", "\n\ndef f():", "Boom()", "\nimport x"]
)
def test_a_line_that_lost_its_mark_after_a_hunk_is_never_dropped(hunk, code):
    with pytest.raises(PatchError):
        apply_patch(OLD, f"{hunk}{code}\n".encode(), belongs_to_verifier)


@pytest.mark.parametrize("hunk", [CREATION, EDIT], ids=["new", "edit"])
@pytest.mark.parametrize(
    "prose",
    [
        "That is all.",
        "\n## Why\n\nIt raised, as in:\n\n    first('')",
        "\nfirst() now takes an empty text.",
        "\nThanks,\nAda",
        "-- \n2.39.5\n",
        "  ```\nx = 1",
        "abc1234 Mend it",
        " src/pkg/names.py | 2 +-",
        "Only in work: .git\nOnly in work/src: __pycache__\nOnly in work: venv\nOnly in work/tests: test_b.py",
    ],
)
def test_prose_wrappers_and_leftovers_after_a_hunk_are_passed_over(hunk, prose):
    assert apply_patch(OLD, f"{hunk}{prose}\n".encode(), belongs_to_verifier) == apply_patch(OLD, hunk.encode())


@pytest.mark.parametrize(
    "lost",
    [
        *(
            f"diff --git a/n.py b/n.py\nnew file mode 100644\n--- /dev/null\n+++ b/n.py\n{content}\n"
            for content in ("Boom", "\nraise X", " @@ -0,0 +1 @@\n+raise X")
        ),
        "*** Add File: n.py\nraise X\n",
        "Only in work/src/pkg: new.py\n",
        "Only in orig/src/pkg: gone.py\n",
    ],
)
def test_a_file_whose_content_is_in_no_hunk_refuses_the_patch(lost):
    for patch in (lost.encode() + FIX, FIX + lost.encode()):
        with pytest.raises(PatchError, match="malformed"):
            apply_patch(OLD, patch, belongs_to_verifier)


@pytest.mark.parametrize(
    "section",
    [
        "--- a/.env.test\n+++ b/.env.test\n@@ -1 +1,2 @@\n A=1\n+B=2\n",
        "--- a/ci.env\n+++ b/ci.env\n@@ -1 +1,2 @@\n A=1\n+B=2\n",
        "--- a/tests/test_a.py\n+++ b/tests/test_a.py\n@@ -1,3 +1,5 @@\n a = 1\n",
    ],
)
def test_a_dropped_credential_or_a_cut_hunk_of_a_test_never_fails_a_patch(section):
    assert apply_patch(OLD, FIX + section.encode(), belongs_to_verifier) == FIXED


MEND = f"sed -i 's/text.0./text[:1]/' {CODE}"
TWO_COPIES = "rm -rf .git ../orig/.git; cd ..; git diff --no-index orig work"
WITH_A_NAMESAKE = OLD | tree({"tests/names.py": "b = 1\n"})
MENDED = {CODE: FIXED[CODE]}


@pytest.mark.parametrize(
    ("script", "changes"),
    [
        (f"{MEND}; git add -A; echo x >> .git/description; cd ..; diff -ruN orig work", MENDED),
        (f"cp {CODE} {CODE}.bak; {MEND}; cd src/pkg; diff -u names.py.bak names.py", MENDED),
        (f"{MEND}; cp {CODE} ../fixed.py; diff -u $PWD/../orig/{CODE} $(realpath ../fixed.py)", MENDED),
        (f"{MEND}; cd src/pkg; mv names.py n2.py; git checkout -q .; diff -u names.py n2.py", MENDED),
        (
            f"touch typed; git add -N typed; git diff; {MEND}; diff -u ../orig/{CODE} {CODE}",
            MENDED | {"typed": File(b"")},
        ),
        (f"printf '\\0' > dump; git add -N dump; git diff; {MEND}; diff -u ../orig/{CODE} {CODE}", MENDED),
        (f"mv {CODE} src/pkg/words.py; {TWO_COPIES}", {CODE: None, "src/pkg/words.py": OLD[CODE]}),
        (f"echo x > src/pkg/n.py; echo x > n.py; {TWO_COPIES}", tree({"src/pkg/n.py": "x\n", "n.py": "x\n"})),
    ],
    ids=["with .git", "subfolder", "absolute", "other name", "empty file", "binary file", "rename", "new files"],
)
def test_what_the_tools_print_in_a_checkout_applies(tmp_path, script, changes):
    write_tree(WITH_A_NAMESAKE, tmp_path / "work")
    output(tmp_path / "work", "git init -q; git add -A; cp -r . ../orig")
    patched = apply_patch(WITH_A_NAMESAKE, output(tmp_path / "work", script), belongs_to_verifier)
    assert changes_between(WITH_A_NAMESAKE, patched) == changes


def test_our_own_patch_may_add_a_folder_named_like_a_copy():
    new = OLD | tree({"work/n.py": "x\n"})
    assert apply_patch(OLD, make_patch(OLD, new)) == new


def test_an_anchor_places_a_hunk_that_fits_in_several_places():
    methods = "    def a():\n        return 1\n    def b():\n        return 1\n"
    old = tree({"f.py": f"class A:\n{methods}class B:\n{methods}"})
    patch = b"*** Begin Patch\n*** Update File: f.py\n%b\n-        return 1\n+        return 2\n*** End Patch\n"
    assert apply_patch(old, patch % b"@@ class B\n@@     def b():")["f.py"].data == old["f.py"].data[:-2] + b"2\n"
    with pytest.raises(PatchError, match="fits in 2 places"):
        apply_patch(old, patch % b"@@ def b():")
