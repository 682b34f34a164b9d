"""Rows and profiles for SWE-smith's harness. It runs the tests alone, on a branch for each task."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from swe_flywheel.environments.builds.builder import with_products
from swe_flywheel.environments.execution.checkout import gold_tree, visible_tree
from swe_flywheel.environments.files.git import history_of
from swe_flywheel.environments.files.trees import Tree, changes_between
from swe_flywheel.environments.guest.standalone.main import spaceless
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.environments.records import Source
from swe_flywheel.environments.runners.arguments import suite_request
from swe_flywheel.flows.exchange.image_names import branches_image
from swe_flywheel.flows.exchange.rows import as_text
from swe_flywheel.flows.exchange.verifier_archive import hidden_tree, required_tests
from swe_flywheel.flows.exchange.writers.swebench import with_hidden_tests
from swe_flywheel.infra.hashing import stable_id
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.grading.cases import Case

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


def profiles_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}_profiles.py")


def groups(cases: Sequence[Case]) -> tuple[list[list[Case]], dict[str, str]]:
    """Those that share a repository and an image, and why each other task is left out."""
    shared, skipped = defaultdict(list), {}
    for case in cases:
        recipe = case.environment.recipe
        if recipe.runner != "pytest" or recipe.services or recipe.setup or recipe.system_packages:
            skipped[case.task.id] = "its tests need more than plain pytest"
        elif not any(map(_can_be_named, case.verifier.fail_to_pass)):
            skipped[case.task.id] = "the ids of its target tests hold spaces"
        else:
            shared[_snapshot(case)].append(case)
    return list(shared.values()), skipped


def _can_be_named(test: str) -> bool:
    return spaceless(test) == test


def _snapshot(case: Case) -> str:
    return stable_id(case.task.snapshot, case.environment.id)[:8]


def _name(home: Home, case: Case) -> str:
    return home.store.require(Source, case.task.source).repository


def instance_id(home: Home, case: Case) -> str:
    return f"flywheel__{_name(home, case)}.{_snapshot(case)}.{case.task.id}"


def rows(home: Home, group: Sequence[Case]) -> Iterator[dict[str, Any]]:
    image = branches_image(home, group)
    for case in group:
        tests, targets = list(filter(_can_be_named, required_tests(home, case))), set(case.verifier.fail_to_pass)
        yield {
            "instance_id": (name := instance_id(home, case)),
            "repo": f"swesmith/{name.rpartition('.')[0]}",
            "image_name": image,
            "patch": as_text(make_patch(hidden_tree(home, case), with_hidden_tests(home, case))),
            "FAIL_TO_PASS": [test for test in tests if test in targets],
            "PASS_TO_PASS": [test for test in tests if test not in targets],
            "problem_statement": case.verifier.statement,
            "split": case.task.split,
            "flywheel_verifier": case.verifier.id,
            "forgeable": case.verifier.forgeable,
        }


def profiles(home: Home, shared: Sequence[Sequence[Case]]) -> str:
    lines = []
    for group in shared:
        every = {path: file for case in group for path, file in hidden_tree(home, case).items()}
        *options, _ = (request := suite_request(group[0].environment, every, None))["arguments"][
            : -len(request["folders"])
        ]
        slow = [f"--deselect={test}" for test in group[0].verifier.baseline.too_slow]
        pytest = ["/env/bin/python", "-m", "pytest", "-v", "--tb=no", "--color=no", "--continue-on-collection-errors"]
        # Only the branch knows which of the added test files it has.
        present = f"$(ls -d -- {shlex.join(request['folders'])} 2>/dev/null)"
        command = (
            f"PYTHONHASHSEED=0 {shlex.join([*pytest, '--rootdir=.', '-o', 'addopts=', *options, *slow])} {present}"
        )
        lines.append(
            f"_register{(_name(home, group[0]), _snapshot(group[0]), branches_image(home, group), command)!a}\n"
        )
    return _PROFILES + "".join(lines)


def repository(home: Home, group: Sequence[Case]) -> Tree:
    """Gold's tree. Each branch has a commit with the bug, and then one that takes the hidden tests away."""
    gold, branches = gold_tree(home, group[0].task), []
    for case in group:
        broken, start = with_hidden_tests(home, case), visible_tree(home, case.task)
        branches.append((instance_id(home, case), [changes_between(gold, broken), changes_between(broken, start)]))
    built = with_products(home, group[0].environment, gold)
    return {**built, **history_of(built, branches)}
