"""An exported verifier builds the very tree that the host would grade."""

import random

import pytest

from swe_flywheel.environments.execution.checkout import starting_tree, visible_tree
from swe_flywheel.environments.files.deltas import make_delta
from swe_flywheel.environments.files.trees import make_archive, store_tree
from swe_flywheel.environments.guest.rules.trees import with_changes
from swe_flywheel.environments.guest.standalone.checks import ExportedVerifier
from swe_flywheel.environments.guest.standalone.files import read_archive
from swe_flywheel.environments.guest.standalone.messages import ChecksSpec, OwnershipSpec, SealedCheckSpec
from swe_flywheel.environments.records import Environment, ResolvedRecipe, Task
from swe_flywheel.flows.exchange.verifier_archive import checks_archive
from swe_flywheel.infra.sandbox.protocol import SYMLINK, File
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.records import Baseline, SealedCheck, Verifier
from swe_flywheel.verifiers.screening.patch_filter import screen_tree
from tests.helpers import open_home
from tests.repositories import tree

UNCHANGED = ["pyproject.toml", "README.md", "src/shop/__init__.py", "src/shop/old.py.bak", "src/json.py", "tools/run"]
UNCHANGED += ["docs/_build/index.html", "tests/conftest.py", "golden/old.out", ".env.test"]
CHANGED = ["src/shop/prices.py", "tests/test_prices.py"]
START = tree(dict.fromkeys([*UNCHANGED, *CHANGED, "tests/test_gone.py", "src/shop/gone.py"], "start"))
GOLD_ADDS = ["tests/test_new.py", "golden/new.out", "src/shop/tax.py", "src/attr.py"]
GOLD = tree(dict.fromkeys(UNCHANGED, "start") | dict.fromkeys([*CHANGED, *GOLD_ADDS], "gold"))
PATHS = [
    *sorted({*START, *GOLD} - {".env.test"}),
    # New source, tests, configuration and hooks.
    *("src/shop/extra.py", "notes/a.txt", "tests/test_mine.py", "golden/mine.out", "conftest.py", "src/x.pth"),
    # Modules that would shadow others.
    *("src/pytest.py", "os/__init__.py"),
    # Leftovers.
    *("src/shop/__pycache__/a.pyc", ".env", ".venv", "node_modules/a/index.js", "py311/pyvenv.cfg", "py311/bin/a.py"),
    *("pyvenv.cfg", "bin/tool.py", "n" * 300),
    # Files in the place of folders, and the reverse.
    *("tests", "golden", "docs", "src/shop", "tests/test_prices.py/a", "tests/test_relaxed.py/a", "README.md/a"),
]
FILES = [
    None,
    File(b"patched"),
    File(b"start", 0o100755),
    *(File(target, SYMLINK) for target in (b"README.md", b"/opt/data", b"../../../outside")),
]


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """A task that was never mined, with only the fields that screening and exporting read."""
    home = open_home(tmp_path_factory.mktemp("home"))
    recipe = ResolvedRecipe(projects=[""], requirements=[], roots=["src", ""], build_inputs="")
    baseline = Baseline.model_construct(
        passing=home.blobs.put_json([]),
        runner_changes=[],
        cpu_seconds=1,
        wall_seconds=1,
        test_data=("golden", ".env.test"),
    )
    verifier = Verifier.model_construct(
        id="task@2",
        baseline=baseline,
        fail_to_pass=["tests/test_new.py::test_it"],
        sealed=[SealedCheck(call="1", expected=None)],
        files={"tests/test_relaxed.py": home.blobs.put(b"relaxed")},
    )
    task = Task.model_construct(
        snapshot=store_tree(home.blobs, GOLD), delta=home.blobs.put_json(make_delta(GOLD, START))
    )
    environment = Environment.model_construct(id="environment", recipe=recipe, installed=["pytest", "attr"])
    return TaskContext.load(home, Case.model_construct(task=task, environment=environment, verifier=verifier))


@pytest.fixture(scope="module")
def exported(context, tmp_path_factory):
    archive = tmp_path_factory.mktemp("export") / "checks.tar.gz"
    archive.write_bytes(checks_archive(context.home, context.case))
    return ExportedVerifier.read(str(archive))


def random_edits(rng):
    return [{rng.choice(PATHS): rng.choice(FILES)} for _ in range(rng.randint(0, 8))]


def edited(files, edits):
    for edit in edits:
        files = with_changes(files, edit)
    return files


def test_the_image_and_the_host_build_the_same_graded_tree(context, exported, tmp_path):
    def through_an_archive(files):
        (tmp_path / "tree.tar").write_bytes(make_archive(files))
        return read_archive(str(tmp_path / "tree.tar"))

    start, visible = starting_tree(context.home, context.task), visible_tree(context.home, context.task)
    start_in_image = through_an_archive(visible)
    rng = random.Random(0)
    compared = 0
    for _ in range(250):
        edits = random_edits(rng)
        on_host = screen_tree(start, GOLD, edited(start, edits), context.environment, context.roles)
        if on_host.offences:  # The host fails such a patch without grading its tree.
            continue
        in_image = exported.graded_tree(start_in_image, through_an_archive(edited(visible, edits)))
        assert in_image == context.with_own_tests(on_host.tree), edits
        compared += 1
    assert compared > 125


def test_the_exported_checks_have_the_keys_of_their_types(exported):
    assert exported.spec.keys() == ChecksSpec.__annotations__.keys()
    assert (
        exported.spec["sealed"][0][0].keys()
        == SealedCheckSpec.__annotations__.keys()
        == SealedCheck.model_fields.keys()
    )


def test_every_field_of_the_ownership_is_exported(context):
    assert tuple(OwnershipSpec.__annotations__) == context.roles.ownership._fields
