"""Hypothesis strategies for awkward files and trees."""

from hypothesis import strategies as st

from swe_flywheel.infra.sandbox.protocol import SYMLINK, File

lines = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"caf\xe9\n", b"+++ x\r\n", b"--- y\n", b"end"]), max_size=8)
contents = st.one_of(lines.map(b"".join), st.binary(max_size=20))
paths = st.sampled_from(["a.py", "pkg/a.py", "café.py", 'a "b".txt', "with space", "raw\udcff", ".gitattributes"])
files = st.one_of(st.builds(File, contents, st.sampled_from([0o100644, 0o100755])), st.just(File(b"a.py", SYMLINK)))
trees = st.dictionaries(paths, files, max_size=4)
