"""The format `swesmith`: rows and profiles for SWE-smith's harness. Each row's test command carries the whole verifier.

That harness takes the image from a repository's profile, and checks out the parent of a branch that is named like the
row. So each task is a repository of its own, whose image has such a branch and nothing of gold.
"""

from collections.abc import Sequence
from pathlib import Path

from typing_extensions import TypedDict

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.sets.membership import alias_record
from swe_flywheel.flows.exchange.harness_commands import GRADE_UNPACKED, grading_timeout, unpacking_script
from swe_flywheel.flows.exchange.image_specs import ImageSpec, task_image_name
from swe_flywheel.flows.exchange.rows import patch_text, write_rows
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, RowFields, Written
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.standalone.checks import required_tests
from swe_flywheel.verifiers.standalone.main import VERDICT_TEST, escape_whitespace

PROFILES_TITLE = (
    '''"""Import this before SWE-smith's harness grades the rows beside it. Written by `flywheel export`."""'''
)
_PROFILES = f"""{PROFILES_TITLE}

import re
from dataclasses import dataclass

from swesmith.profiles import registry
from swesmith.profiles.python import PythonProfile


def _register(name, task, image, seconds):
    @dataclass
    class FlywheelProfile(PythonProfile):
        owner: str = "flywheel"
        repo: str = name
        commit: str = task
        timeout: int = seconds
        image_name = image

        def _is_repo_private(self):
            return False  # The branch is in the image.

        def get_test_files(self, instance):
            return [], []  # The verifier brings its own, and reads what the patch did to these.

        def get_test_cmd(self, instance, f2p_only=False):
            return instance["flywheel_test_cmd"], []

        def log_parser(self, log):
            statuses = {{test: status for status, test in re.findall(r"^(PASSED|FAILED) (\\S+)", log, re.M)}}
            if {VERDICT_TEST!r} not in statuses:  # The harness then writes no report, and so gives no reward.
                raise RuntimeError(f"the verifier could not run: {{log[-500:]}}")
            return statuses

    registry.register_profile(FlywheelProfile)


"""


class SweSmithRow(TypedDict):
    """A task as SWE-smith's harness reads it. The last four fields are ours."""

    instance_id: str
    repo: str
    image_name: str
    patch: str
    """It brings the bug in: it is the reverse of the reference patch."""
    FAIL_TO_PASS: list[str]
    PASS_TO_PASS: list[str]
    problem_statement: str
    split: str
    flywheel_verifier: str
    flywheel_test_cmd: str
    forgeable: bool


def write(job: ExportJob) -> Written:
    """Write the rows and the module of profiles, and record each row's id as an alias of its task."""
    home = job.home
    skipped = _name_clashes(home, job.cases)
    job = job._replace(cases=[case for case in job.cases if case.task.id not in skipped])
    write_rows((_row(home, case) for case in job.cases_with_progress()), job.out)
    _profiles_beside(job.out).write_text(_PROFILES + "".join(_profile_line(home, case) for case in job.cases))
    home.store.add(*(alias_record(_instance_id(home, case), case.task) for case in job.cases))
    return Written(job.cases, skipped)


def branch_image(home: Home, case: Case) -> ImageSpec:
    """Describe the task's image, with a branch of one empty commit: its parent is the tree that the agent sees."""
    return ImageSpec(_image_name(home, case), case, branches=[(_instance_id(home, case), [{}])])


def _name_clashes(home: Home, cases: Sequence[Case]) -> dict[str, str]:
    """Return the tasks whose profile would replace an earlier one's, each with the reason."""
    owners: dict[str, str] = {}
    clashes = {}
    for case in cases:
        owner = owners.setdefault(_repository_name(home, case), case.task.id)
        if owner != case.task.id:
            clashes[case.task.id] = f"SWE-smith cannot tell its id from {owner}; export it in another set"
    return clashes


def _project_name(home: Home, case: Case) -> str:
    return home.store.require(Source, case.task.source).repository


def _repository_name(home: Home, case: Case) -> str:
    """Return the name of the task's profile. The harness takes the task's id for a commit, and cuts it short."""
    return f"flywheel__{_project_name(home, case)}.{case.task.id[:8]}"


def _instance_id(home: Home, case: Case) -> str:
    """Return the row's id, which is also the name of the task's branch."""
    return f"{_repository_name(home, case)}.{case.task.id}"


def _image_name(home: Home, case: Case) -> str:
    return task_image_name(home, case, kind="swesmith")


def _row(home: Home, case: Case) -> SweSmithRow:
    start = starting_tree(home, case.task)
    fixed = apply_patch(start, home.blobs.get(case.verifier.reference))
    targets, others = required_tests(home, case)
    return {
        "instance_id": _instance_id(home, case),
        "repo": f"swesmith/{_repository_name(home, case)}",
        "image_name": _image_name(home, case),
        "patch": patch_text(make_patch(fixed, start)),
        "FAIL_TO_PASS": [*map(escape_whitespace, targets), VERDICT_TEST],
        "PASS_TO_PASS": list(map(escape_whitespace, others)),
        "problem_statement": case.verifier.statement,
        "split": case.task.split,
        "flywheel_verifier": case.verifier.id,
        # The harness's markers are on standard error, and only lines of one stream keep their order in its log.
        "flywheel_test_cmd": f"{unpacking_script(home, case)}{GRADE_UNPACKED} >&2",
        "forgeable": case.verifier.forgeable,
    }


def _profiles_beside(rows_file: Path) -> Path:
    return rows_file.with_name(f"{rows_file.stem}_profiles.py")


def _profile_line(home: Home, case: Case) -> str:
    """Return the line of Python that registers a task's profile."""
    arguments = _project_name(home, case), case.task.id, _image_name(home, case), grading_timeout(case)
    return f"_register{arguments!a}\n"


FORMAT = ExportFormat(
    write,
    is_folder=False,
    image=branch_image,
    side_files=[_profiles_beside],
    row_fields=RowFields({"flywheel_verifier"}, {name.lower() for name in SweSmithRow.__annotations__}),
)
