"""Reading a project's options, its own test command, its files' roles and its credentials."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.builds.recipe_detection import declare
from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.files.config_files import kept_options, split_arguments
from swe_flywheel.environments.guest.rules.paths import is_under
from swe_flywheel.environments.roles.code_roles import code_roles
from swe_flywheel.environments.roles.credentials import cleaned, credentials_in
from swe_flywheel.environments.roles.data_roles import by_folder, data_of_tests
from swe_flywheel.environments.roles.recipe_roles import Roles
from swe_flywheel.environments.runners.project_command import own_command
from swe_flywheel.environments.sources.submodules import Submodule, read_submodules
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.settings.schema import Recipe
from swe_flywheel.infra.storage.blobs import Blobs
from tests.repositories import tree

TEST = "import pkg\n\ndef test_it():\n    assert pkg\n"
BASE = {"pkg/__init__.py": "def f():\n    return 1\n", "tests/test_a.py": TEST, "README.rst": ""}
KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "A" * 64


@pytest.mark.parametrize(
    ("addopts", "kept"),
    [
        ("--ds site.settings -o xfail_strict=true -W error", "--ds site.settings -o xfail_strict=true -W error"),
        ("-pmine -p xdist -p no:warnings -p django", "-pmine -p no:warnings -p django"),
        ("-vv -ra --cov pkg --cov-report=xml --strict-markers --maxfail 2 --timeout=5 --snapshot-update", ""),
        ("--doctest-modules pkg --ignore tests/slow", "--doctest-modules --ignore tests/slow"),
    ],
)
def test_options_are_kept_unless_they_do_harm(addopts, kept):
    files = tree(BASE | {"pytest.ini": f"[pytest]\naddopts = {addopts}\n"})
    assert kept_options(files, {"mine", "pytest_django"}) == kept.split()


@given(st.lists(st.sampled_from(["-k", "-x", "--ds", "--a=b", "pkg", "tests", "x y", "", "-", "--", "."])))
def test_splitting_arguments_keeps_every_option_and_invents_no_path(words):
    groups, paths = split_arguments(words, tree(BASE))
    assert [group[0] for group in groups] == [word for word in words if word.startswith("-") and word != "--"]
    assert set(paths) <= {".", "pkg", "tests"}


@pytest.mark.parametrize(
    ("files", "options", "paths"),
    [
        ({"tox.ini": "[testenv]\ndeps =\n  pytest\ncommands = pytest -m fast {posargs:tests}\n"}, [], []),
        (
            {"Makefile": "test:\n\tpython -m pytest --doctest-modules pkg \\\n tests\n"},
            ["--doctest-modules"],
            ["pkg", "tests"],
        ),
        ({"noxfile.py": 'session.run("pytest", "--doctest-modules", "pkg")'}, ["--doctest-modules"], ["pkg"]),
        (
            {".github/workflows/ci.yml": "- run: python -m doctest README.rst"},
            ["--doctest-glob=README.rst"],
            ["README.rst", "."],
        ),
        (
            {"tox.ini": '[testenv]\ncommands = pytest --doctest-glob="*.md" -m ""'},
            ["--doctest-glob=*.md", "-m", ""],
            ["."],
        ),
        ({"noxfile.py": 'session.run(\n  "pytest",\n  "--doctest-modules",\n)'}, ["--doctest-modules"], ["."]),
        (
            {"Makefile": "PKG = pkg\nt:\n\tpip install . && $(PYTEST) --doctest-modules $(PKG)"},
            ["--doctest-modules"],
            ["pkg"],
        ),
        ({"Makefile": "t:\n\tpython -m doctest pkg/*.py"}, ["--doctest-modules"], ["pkg/__init__.py", "."]),
        ({"docs/test_docs.py": TEST}, [], ["."]),
        ({"docs/test_docs.py": TEST, "pytest.ini": "[pytest]\ntestpaths = tests\n"}, [], []),
    ],
)
def test_the_projects_own_command_is_read(files, options, paths):
    assert own_command(tree(BASE | files)) == (options, paths)


@pytest.mark.parametrize(
    ("files", "shipped", "test_code"),
    [
        ({"pkg/test_utils.py": "def make(): pass", "pkg/a.py": "from . import test_utils"}, ["pkg/test_utils.py"], []),
        ({"pkg/tests/helpers.py": "def make(): pass", "pkg/tests/test_b.py": TEST}, [], []),
        ({"tests/helpers.py": "def make(): pass", "runtests.py": "def main():\n import tests.helpers"}, [], []),
        ({"pkg/a/__init__.py": "", "pkg/a/tests.py": "def load_tests(*_): pass"}, [], []),
        ({"testlib.py": "def f():\n    return 1", "tests/test_b.py": f"import testlib\n{TEST}"}, [], ["testlib.py"]),
        ({"table.py": "A = 1", "tests/test_a.py": "import table\ndef test_it(): pass"}, [], []),
        ({"lib/test.js": "exports.a = 1", "lib/index.js": "require('./test')"}, ["lib/test.js"], []),
        ({"cases.py": "CASES = [1]", "tests/test_b.py": f"import cases\n{TEST}"}, [], ["cases.py"]),
        ({"cases.py": "CASES = [1]", "tests/test_b.py": f"import cases\n{TEST}", "pkg/a.py": "import cases"}, [], []),
        ({"twice.py": "def f(x):\n    assert x\n    return x", "tests/test_b.py": f"import twice\n{TEST}"}, [], []),
    ],
)
def test_code_is_told_by_what_imports_it(files, shipped, test_code):
    assert code_roles(tree(BASE | files), [""]) == (shipped, test_code)


def test_expected_files_are_found_for_a_recipes_command_too():
    files = tree({"lib.zig": "", "golden/a.out": "1", "tests/check.sh": "zig run ./lib.zig | diff - golden/a.out"})
    roles = Roles(declare(files, Recipe(test="sh tests/check.sh", junit="report.xml")))
    assert data_of_tests(files, roles) == {"golden/a.out"}


@given(st.dictionaries(st.from_regex(r"([ab]/){0,2}[xy]", fullmatch=True), st.booleans()))
def test_folders_stand_for_exactly_the_files_that_were_given(chosen):
    places = by_folder(chosen, {path for path in chosen if chosen[path]})
    assert {path: is_under(path, places) for path in chosen} == chosen


def test_credentials_are_told_by_name_or_content_and_code_is_never_one():
    secret = dict.fromkeys([".env.test", "ci/id_ed25519", "a.p12", ".aws/credentials", "secrets.yaml"], "x")
    hinted = "prod.env", "env.test", ".flaskenv", ".env.sh", ".envs/.production/.django", "k8s/app-secrets.prod.yml"
    secret |= dict.fromkeys([*hinted, "deploy/aws_credentials", "token.json"], "DB_PASSWORD=hunter22")
    secret |= dict.fromkeys(["secrets/db.txt", "secret.key"], "correct-horse\n")
    secret |= {"tls/server.pem": KEY, "account.json": repr(KEY), ".docker/config.json": "{}"}
    plain = dict.fromkeys([".env.example", "id_rsa.pub", "pkg/secrets.py", "pkg/credentials.py", "ca.pem"], "x")
    plain |= {"pkg/defaults.env": "A=1", "pkg/rules/secrets.yaml": "- id: aws", "password.html": "token=abcdefgh"}
    assert credentials_in(tree(secret | plain | {"pkg/keys.py": repr(KEY)})) == list(secret)


def test_only_credentials_that_tests_need_are_kept():
    files = dict.fromkeys([".env", "conf/signing.pem", "ops/root.pem", "tests/keys/a.pem"], KEY)
    code = {"pkg/__init__.py": "A, B = 'conf/signing.pem', '.env'", "ops/deploy.py": "'root.pem'"}
    assert credentials_in(cleaned(tree(BASE | files | code)).tree) == ["conf/signing.pem", "tests/keys/a.pem"]
    assert "ops/root.pem" in cleaned(tree(BASE | files), ["ops/*.pem"]).tree


@given(st.from_regex(r"(AKIA|ghp_|xoxb-)Z[A-Z0-9]{15,30}", fullmatch=True))
def test_equal_tokens_get_one_dummy_of_the_same_shape(token):
    found = cleaned(tree({"a.py": f"A = '{token}'", "b.cfg": token})).tree
    dummy = found["b.cfg"].data.decode()
    assert dummy != token and len(dummy) == len(token) and found["a.py"].data == f"A = '{dummy}'".encode()


def test_a_password_in_a_deployment_script_is_masked():
    script = "export AWS_SECRET_ACCESS_KEY=wJalr0XUtnFEMI/K7MDENG\nexport PASSWORD=postgres\n"
    masked = cleaned(tree({"deploy/push.sh": script})).tree["deploy/push.sh"].data.decode()
    assert "K7MDENG" not in masked and len(masked) == len(script) and masked.endswith("=postgres\n")


def test_a_credential_that_gold_deletes_is_in_no_patch(tmp_path):
    blobs, gold = Blobs(str(tmp_path)), tree(BASE)
    start = gold | tree({".env.test": "PASSWORD=hunter22", "old.py": ""})
    assert list(blobs.get_json(candidate_from(blobs, "", "commit", "", start, gold, ["old.py"]).delta)) == ["old.py"]


def test_a_statement_may_not_show_a_credentials_value():
    files = tree(BASE | {".env.test": "HOST=localhost\nAPI_TOKEN=a-long-secret\n"})
    assert [LeakDetector(files, files).kept(f"gives '{value}'") for value in ("localhost", "a-long-secret")] == [
        True,
        False,
    ]


def test_a_repository_from_the_network_names_no_local_submodule():
    assert Submodule("a", "a", "/srv/private").addresses("https://example.invalid/team/app") == []
    assert Submodule("a", "a", "../lib.git").addresses("git@example.invalid:team/app") == [
        "git@example.invalid:team/lib.git"
    ]


@given(st.binary(max_size=200))
def test_any_listing_of_submodules_is_read_without_losing_a_sound_entry(noise):
    assert all(path == found.path for path, found in read_submodules(noise).items())
    assert read_submodules(b'[submodule "a b"]\r\n\tpath = x/y\r\n  url = u\r\n') == {
        "x/y": Submodule("a b", "x/y", "u")
    }
