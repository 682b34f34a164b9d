"""The smallest project with a package and a test, to which a test adds the files that it is about."""

TEST = "import pkg\n\ndef test_it():\n    assert pkg\n"
BASE = {"pkg/__init__.py": "def f():\n    return 1\n", "tests/test_a.py": TEST, "README.rst": ""}
