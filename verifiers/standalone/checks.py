"""The archive of checks: what an export carries of one verifier version, beside a task's image.

It holds `case.json` and the blobs that the verifier names. The trees are stored as edits to the agent's tree, which the
image has. Only an image of the release that wrote an archive reads it.
"""

import gzip
import json
from pathlib import Path

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree, visible_tree
from swe_flywheel.environments.files.deltas import Delta, apply_delta, make_delta
from swe_flywheel.environments.files.trees import (
    Tree,
    make_archive,
    read_archive,
    store_tree,
    subtree,
    tree_digest,
)
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.storage.blobs import blob_names_in
from swe_flywheel.infra.storage.records import Value
from swe_flywheel.verifiers.grading.cases import Case

SLOWDOWN = 3
"""How many times slower than ours the machine that runs an image may be."""
_CASE_FILE = "case.json"


class _ExportedCase(Value):
    """A task's records, and what it takes to rebuild its trees from the one that the agent gets."""

    case: Case
    visible_digest: str
    visible_to_start: Delta
    start_to_gold: Delta


def checks_archive(home: Home, case: Case) -> bytes:
    """Return the verifier as a compressed tar archive. The same verifier always gives the same bytes."""
    visible, start = visible_tree(home, case.task), starting_tree(home, case.task)
    exported = _ExportedCase(
        case=_for_another_machine(case),
        visible_digest=tree_digest(visible),
        visible_to_start=make_delta(visible, start),
        start_to_gold=make_delta(start, gold_tree(home, case.task)),
    )
    # Not every hash in a record names a blob, and the recording, which can be large, serves only to write checks.
    named = blob_names_in(json.dumps(exported.case.verifier.model_dump())) - {case.verifier.baseline.recording}
    members = {f"blobs/{name}": File(home.blobs.get(name)) for name in filter(home.blobs.has, named)}
    members[_CASE_FILE] = File(json.dumps(exported.model_dump()).encode())
    return gzip.compress(make_archive(members), mtime=0)


def _for_another_machine(case: Case) -> Case:
    """Widen the time limits. Drop the names of this machine's folders, and the set-up, which the task has already."""
    baseline = case.verifier.baseline
    slower = baseline.but(cpu_seconds=SLOWDOWN * baseline.cpu_seconds, wall_seconds=SLOWDOWN * baseline.wall_seconds)
    environment = case.environment.but(recipe=case.environment.recipe.but(tools=[]))
    return case.but(environment=environment, verifier=case.verifier.but(baseline=slower, setup=None))


def load_checks(home: Home, archive: Path, visible: Tree, products: Tree) -> Case:
    """Put an archive's blobs and its task's trees into the home, and return the case.

    `visible` is the agent's tree, and `products` are the files that the build generated in it.
    """
    members = read_archive(archive.read_bytes())
    exported = _ExportedCase.model_validate(json.loads(members[_CASE_FILE].data))
    case = exported.case
    if tree_digest(visible) != exported.visible_digest:
        raise FlywheelError(f"this is not the image of task {case.task.id}")
    for blob in subtree(members, "blobs").values():
        home.blobs.put(blob.data)
    start = apply_delta(visible, exported.visible_to_start)
    gold = apply_delta(start, exported.start_to_gold)
    return case.but(
        task=case.task.but(snapshot=store_tree(home.blobs, gold), delta=home.blobs.put_json(make_delta(gold, start))),
        environment=case.environment.but(products=store_tree(home.blobs, products)),
    )


def required_tests(home: Home, case: Case) -> tuple[list[str], list[str]]:
    """Return the tests that an export lists: the targets, and all the others."""
    targets = [test for test in case.verifier.fail_to_pass if test not in case.verifier.dropped]
    return targets, case.pass_to_pass(home)
