from swe_flywheel.environments.analysis.excerpts import excerpt_of_test
from tests.repositories import tree


def test_the_excerpt_of_a_long_test_reaches_its_newest_line():
    old = "def test_a():\n    check = make()\n" + "".join(f"    check({n})\n" for n in range(90))
    excerpt = excerpt_of_test(tree({"t.py": old}), tree({"t.py": f"{old}    check('new')\n"}), "t.py::test_a")
    assert "check = make()" in excerpt and excerpt.endswith("check('new')") and "check(0)" not in excerpt


def test_an_excerpt_shows_the_new_parameters():
    test = "@pytest.mark.parametrize('n', [{}])\ndef test_a(n):\n    assert n\n"
    start, gold = tree({"t.py": test.format("1, 2")}), tree({"t.py": test.format("1, 2, 3")})
    assert "[3]" in excerpt_of_test(start, gold, "t.py::test_a[3]")
