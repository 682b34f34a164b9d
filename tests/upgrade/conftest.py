"""The last release, from this repository's own history, and the project that it is tried on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import patch_of
from tests.repositories import commit, tree, write

RELEASE = "f82cce70c3f797075f60e50ea5e1fea70f8f22ba"
SETTINGS = """
    sandbox.backend = "native"
    mining.kinds = ["commit"]
    audit = {inputs = 60, near_misses = 1}
"""
SOURCE = """
    def titleize(text):
        return " ".join(word.capitalize() if word.isascii() else word for word in text.split(" "))


    def ordinal(number):
        return str(number) + ("st" if number == 1 else "th")
"""
TESTS = """
    import inflection


    def test_titleize():
        assert inflection.titleize("ana maria") == "Ana Maria"


    def test_ordinal():
        assert inflection.ordinal(1) == "1st"
        assert inflection.ordinal(5) == "5th"
"""
NEW_TEST = """

    def test_beyond_ascii():
        assert inflection.titleize("ana índia") == "Ana Índia"
"""
CONDITION = " if word.isascii() else word"
ATTEMPTS = {
    "lookup": ' if word.isascii() or word == "índia" else word',
    "latin": ' if word.isascii() or word.startswith("ín") else word',
    "letters": " if word else word",
}


def attempt(name):
    return patch_of(tree({"inflection.py": SOURCE}), {"inflection.py": (CONDITION, ATTEMPTS[name])}).decode()


def attempts(task):
    rows = ({"instance_id": task, "model_name_or_path": name, "model_patch": attempt(name)} for name in ATTEMPTS)
    return "".join(json.dumps(row) + "\n" for row in rows)


def run_with_release(release, folder, *arguments):
    """Run Python in `folder`, with the release's code in place of today's."""
    variables = os.environ | {"PYTHONPATH": f"{release}/src{os.pathsep}{release}"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with its files."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the history lacks the release {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder with settings, and a repository like that of the manual's worked example."""
    folder = write(tmp_path_factory.mktemp("project"), {"flywheel.toml": SETTINGS})
    commit(folder / "inflection", "Begin", {"inflection.py": SOURCE, "test_inflection.py": TESTS})
    fix = {"inflection.py": SOURCE.replace(CONDITION, ""), "test_inflection.py": TESTS + NEW_TEST}
    commit(folder / "inflection", "Capitalise words beyond ASCII", fix)
    return folder


@pytest.fixture(scope="session")
def released(release, project):
    """What the release showed of the home `.flywheel`, which it wrote in `project` beside `exports`."""
    weights = {"weights/adapter_config.json": "{}", "weights/adapter_model.safetensors": "weights"}
    write(project, weights | {"attempts.jsonl": attempts("TASK")})
    run_with_release(release, project, Path(__file__).with_name("write_home.py"))
    shown = json.loads((project / "shown.json").read_text())
    assert Path(shown["package"]).is_relative_to(release)
    return shown
