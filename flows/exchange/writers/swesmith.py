"""The format `swesmith`: rows and profiles for SWE-smith's harness.

That harness runs plain pytest and reads only the tests' results. Tasks that share gold's tree and an environment form a
group, which has one profile and one image, with a git branch for each task.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from typing_extensions import TypedDict

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import gold_tree, visible_tree
from swe_flywheel.environments.files.git import repository_files
from swe_flywheel.environments.files.trees import Tree, in_folder
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.guest.standalone.main import escape_whitespace
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.runners.pytest_runner import PytestRunner, plain_pytest_arguments
from swe_flywheel.environments.runners.registry import runner_for
from swe_flywheel.environments.sets.membership import alias_record
from swe_flywheel.flows.exchange.image_specs import ImageSpec, guest_release
from swe_flywheel.flows.exchange.rows import patch_text, write_rows
from swe_flywheel.flows.exchange.verifier_archive import (
    gold_with_verifier_files,
    required_tests,
    start_with_verifier_files,
)
from swe_flywheel.flows.exchange.writers.protocol import (
    LOST_IN_IMAGES,
    ExportFormat,
    ExportJob,
    LostChecks,
    RowFields,
    Written,
)
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import with_progress
from swe_flywheel.verifiers.grading.cases import Case

_FORGERY = "protection from forgery: a forged report passes under SWE-smith's harness, even where forgeable is false"
_LOST_CHECKS: LostChecks = {
    **LOST_IN_IMAGES,
    _FORGERY: lambda case: True,
    "canaries and pytest's integrity": lambda case: True,
    "sealed checks": lambda case: bool(case.verifier.sealed or case.verifier.pins),
    "waivers": lambda case: bool(case.verifier.waivers),
}
_PYTEST = "/env/bin/python -m pytest -v --tb=no --color=no --continue-on-collection-errors --rootdir=. -o addopts="
PROFILES_TITLE = (
    '''"""Import this before SWE-smith's harness grades the rows beside it. Written by `flywheel export`."""'''
)
_PROFILES = f"""{PROFILES_TITLE}

from dataclasses import dataclass

from swesmith.profiles import registry
from swesmith.profiles.python import PythonProfile


def _register(name, snapshot, image, command):
    @dataclass
    class FlywheelProfile(PythonProfile):
        owner: str = "flywheel"
        repo: str = name
        commit: str = snapshot
        test_cmd: str = command
        image_name = image

        def _is_repo_private(self):
            return False  # The branches are in the image.

    registry.register_profile(FlywheelProfile)


"""


class SweSmithRow(TypedDict):
    """A task as SWE-smith's harness reads it. The last three fields are ours."""

    instance_id: str
    repo: str
    image_name: str
    patch: str
    """It brings the bug into gold's tree."""
    FAIL_TO_PASS: list[str]
    PASS_TO_PASS: list[str]
    problem_statement: str
    split: str
    flywheel_verifier: str
    forgeable: bool


def write(job: ExportJob) -> Written:
    """Write the rows and the module of profiles, and record each row's id as an alias of its task."""
    home = job.home
    groups, skipped = _group_cases(job.cases)
    cases = [case for group in groups for case in group]
    if not cases:
        raise InputError(f"SWE-smith can run none of these tasks: {next(iter(skipped.values()))}")
    rows = (row for group in groups for row in _rows(home, group))
    write_rows(with_progress("Exporting", rows, len(cases)), job.out)
    _profiles_beside(job.out).write_text(_PROFILES + "".join(_profile_line(home, group) for group in groups))
    home.store.add(*(alias_record(_instance_id(home, case), case.task) for case in cases))
    return Written(cases, skipped)


def group_images(home: Home, cases: Sequence[Case]) -> list[ImageSpec]:
    """Describe an image for each group of tasks."""
    groups, _ = _group_cases(cases)
    return [ImageSpec(_image_name(home, group), group, _image_files, can_grade=False) for group in groups]


def _group_cases(cases: Sequence[Case]) -> tuple[list[list[Case]], dict[str, str]]:
    """Return the groups of the tasks that the harness can run, and why it cannot run each other task."""
    groups = defaultdict(list)
    skipped = {}
    for case in cases:
        recipe = case.environment.recipe
        needs_preparation = recipe.services or recipe.setup or recipe.system_packages
        if needs_preparation or not isinstance(runner_for(recipe), PytestRunner):
            skipped[case.task.id] = "its tests need more than plain pytest"
        elif not any(map(_harness_can_parse, case.verifier.fail_to_pass)):
            skipped[case.task.id] = "the ids of its target tests hold spaces"
        else:
            groups[_group_id(case)].append(case)
    return list(groups.values()), skipped


def _harness_can_parse(test: str) -> bool:
    return escape_whitespace(test) == test


def _group_id(case: Case) -> str:
    """Hash gold's tree and the environment. The harness takes this for the repository's commit."""
    return stable_id(case.task.snapshot, case.environment.id)[:8]


def _project_name(home: Home, case: Case) -> str:
    return home.store.require(Source, case.task.source).repository


def _repository_name(home: Home, case: Case) -> str:
    return f"flywheel__{_project_name(home, case)}.{_group_id(case)}"


def _instance_id(home: Home, case: Case) -> str:
    """Return the row's id, which is also the name of the task's branch."""
    return f"{_repository_name(home, case)}.{case.task.id}"


def _image_name(home: Home, group: Sequence[Case]) -> str:
    tag = stable_id([case.verifier.id for case in group], guest_release())
    return f"{home.settings.images.repository}:swesmith-{tag}"


def _rows(home: Home, group: Sequence[Case]) -> Iterator[SweSmithRow]:
    image = _image_name(home, group)
    for case in group:
        targets, others = required_tests(home, case)
        bug = make_patch(gold_with_verifier_files(home, case), start_with_verifier_files(home, case))
        yield {
            "instance_id": _instance_id(home, case),
            "repo": f"swesmith/{_repository_name(home, case)}",
            "image_name": image,
            "patch": patch_text(bug),
            "FAIL_TO_PASS": list(filter(_harness_can_parse, targets)),
            "PASS_TO_PASS": list(filter(_harness_can_parse, others)),
            "problem_statement": case.verifier.statement,
            "split": case.task.split,
            "flywheel_verifier": case.verifier.id,
            "forgeable": case.verifier.forgeable,
        }


def _profiles_beside(rows_file: Path) -> Path:
    return rows_file.with_name(f"{rows_file.stem}_profiles.py")


def _profile_line(home: Home, group: Sequence[Case]) -> str:
    """Return the line of Python that registers a group's profile."""
    arguments = _project_name(home, group[0]), _group_id(group[0]), _image_name(home, group), _test_command(home, group)
    return f"_register{arguments!a}\n"


def _test_command(home: Home, group: Sequence[Case]) -> str:
    """Return the shell command that runs the tests on any branch of the group."""
    all_files = {path: file for case in group for path, file in gold_with_verifier_files(home, case).items()}
    arguments = plain_pytest_arguments(group[0].environment, all_files)
    too_slow = [f"--deselect={test}" for test in group[0].verifier.baseline.too_slow]
    # Only the branch knows which of the added test files it has.
    existing_paths = f"$(ls -d -- {shlex.join(arguments.paths)} 2>/dev/null)"
    return f"PYTHONHASHSEED=0 {_PYTEST} {shlex.join([*arguments.options, *too_slow])} {existing_paths}"


def _image_files(home: Home, group: Sequence[Case]) -> Tree:
    """Return gold's tree as a git repository with a branch for each task.

    A branch has one commit that brings in the bug, and then one that takes the hidden tests away.
    """
    gold = gold_tree(home, group[0].task)
    branches = []
    for case in group:
        with_bug = start_with_verifier_files(home, case)
        commits = [changes_between(gold, with_bug), changes_between(with_bug, visible_tree(home, case.task))]
        branches.append((_instance_id(home, case), commits))
    built = with_products(home, group[0].environment, gold)
    return in_folder("work", {**built, **repository_files(built, branches)})


FORMAT = ExportFormat(
    write,
    is_folder=False,
    lost_checks=_LOST_CHECKS,
    images=group_images,
    side_files=[_profiles_beside],
    row_fields=RowFields({"flywheel_verifier"}, {name.lower() for name in SweSmithRow.__annotations__}),
    warning=f"These rows have no {_FORGERY}. Train on another format.",
)
