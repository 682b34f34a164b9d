"""Removing credentials from the trees of a task that was stored with them. The task keeps its id."""

from collections.abc import Callable
from functools import lru_cache

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.deltas import apply_delta, make_delta
from swe_flywheel.environments.files.trees import Tree, load_tree, store_tree
from swe_flywheel.environments.patches.unified_diff import apply_patch, make_patch
from swe_flywheel.environments.records import Task
from swe_flywheel.environments.roles.credentials import (
    is_credential,
    mask_secrets,
    unneeded_credentials,
    without_credential_files,
)
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.storage.blobs import Blobs
from swe_flywheel.verifiers.baselines.measurement import baseline_id
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.records import TaskSetup


def is_outdated(case: Case) -> bool:
    """Tell whether the verifier's baseline was measured by earlier rules, whose version a baseline's id hashes."""
    baseline = case.verifier.baseline
    return baseline.id != baseline_id(case.environment, case.task.snapshot, baseline.scope)


def shows_a_secret(home: Home, case: Case) -> bool:
    """Tell whether an outdated task's code holds a token or password that reading its source today would replace."""
    return is_outdated(case) and _holds_secrets(home.blobs, case.task.snapshot, case.task.delta)


@lru_cache(maxsize=4096)
def _holds_secrets(blobs: Blobs, snapshot: str, delta: str) -> bool:
    visible = without_credential_files(apply_delta(load_tree(blobs, snapshot), blobs.get_json(delta)))
    return mask_secrets(visible) != visible


def with_clean_trees(home: Home, case: Case) -> Case:
    """Return the case with its trees as reading the source gives them today. That may change what its tests do."""
    test_files = case.environment.recipe.test_files
    cleaned = _without_unneeded(home, case, lambda tree: mask_secrets(tree, test_files))
    if cleaned is case:
        return case
    own_tests = {path: File(home.blobs.get(blob)) for path, blob in case.verifier.files.items()}
    files = {path: home.blobs.put(file.data) for path, file in mask_secrets(own_tests, test_files).items()}
    return cleaned.but(verifier=cleaned.verifier.but(files=files))


def without_unneeded_credentials(home: Home, case: Case) -> Case:
    """Return the case without the credential files that no test needs, which leaves its checks as they are."""
    return _without_unneeded(home, case, lambda tree: tree) if is_outdated(case) else case


def with_task(case: Case, task: Task) -> Case:
    """Return the case with a changed copy of its task, which its verifier then holds, since records never change."""
    setup = TaskSetup(**task.model_dump(include=set(TaskSetup.model_fields)))
    return case.but(task=task, verifier=case.verifier.but(setup=setup, reference=task.gold_patch))


def _without_unneeded(home: Home, case: Case, mask: Callable[[Tree], Tree]) -> Case:
    """Drop the credentials that gold's tests don't need, and mask the rest. Return `case` itself if none has any."""
    start, gold = starting_tree(home, case.task), gold_tree(home, case.task)
    kept = gold.keys() - unneeded_credentials(gold, case.environment.recipe.test_files)

    def clean(tree: Tree) -> Tree:
        return mask({path: file for path, file in tree.items() if path in kept or not is_credential(path, file)})

    clean_start, clean_gold = clean(start), clean(gold)
    if (clean_start, clean_gold) == (start, gold):
        return case
    fixed = clean(apply_patch(start, home.blobs.get(case.task.gold_patch)))
    task = case.task.but(
        snapshot=store_tree(home.blobs, clean_gold),
        delta=home.blobs.put_json(make_delta(clean_gold, clean_start)),
        gold_patch=home.blobs.put(make_patch(clean_start, fixed)),
    )
    return with_task(case, task)
