"""Measure both error rates on real commits, with model-labelled patches that were written without sight of a verifier.

`yardstick_patches/` names each project's commits, and holds the patches. Mine those commits into a home, and give it as
`--home`. Its tasks are hardened first, one at a time, with the advisor of `flywheel.toml` if there is one. A task
that the home lacks or has quarantined gets all of its patches counted as errors. Results are kept in the home, so a
second run takes up where the first stopped.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from support.own_edits import apply_edits
from support.reporting import Target, at_least, at_most, figure, make_parser, report

from swe_flywheel import Flywheel
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.guest.rules.trees import content, with_changes
from swe_flywheel.environments.patches.unified_diff import make_patch
from swe_flywheel.infra.home import Home, write_atomically
from swe_flywheel.infra.parallel.metering import metered
from swe_flywheel.infra.progress import console, table
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.verifiers.audit.stage import audit
from swe_flywheel.verifiers.grading.cases import Case, active_cases, load_cases
from swe_flywheel.verifiers.hardening.stage import harden
from swe_flywheel.verifiers.rollouts.task_history import load_task_history

Shard = TypeVar("Shard")
Result = TypeVar("Result")

PATCHES = Path(__file__).with_name("yardstick_patches")


class Outcome(NamedTuple):
    """What became of one labelled patch."""

    project: str
    commit: str
    name: str
    label: str
    is_error: bool
    is_error_when_examined: bool
    reason: str


def patch_for(home: Home, case: Case, files: dict[str, Any]) -> str:
    """Make the unified diff that a patch's edits stand for."""
    start = starting_tree(home, case.task)
    changes = {
        path: File(apply_edits(content(start, path).decode(), pieces).encode(), start.get(path, File(b"")).mode)
        for path, pieces in files.items()
    }
    return make_patch(start, with_changes(start, changes)).decode()


def hardened(home: Home, case: Case) -> tuple[Case, float | None]:
    """Harden a task as far as it needs. Return it with the CPU seconds of its first hardening, if that was timed here.

    They are those of its sandboxes and of this process. The sandboxes of the plan for fast grading are left out.
    """
    journal = home.path / "cache" / "yardstick" / f"{case.task.id}-seconds.json"
    began = time.process_time()
    with metered() as meter:
        skipped = harden(home, in_turn, audit(home, in_turn, [case], measure=False))["skipped"]
    if not (case.verifier.hardened or skipped or journal.exists()):
        write_atomically(journal, json.dumps(meter.seconds + time.process_time() - began).encode())
    return load_cases(home.store, [case.task])[0], json.loads(journal.read_text()) if journal.exists() else None


def in_turn(home: Home, work: Callable[[Home, Shard], Result], shards: Sequence[Shard]) -> Iterator[Result]:
    """Do the work in this thread, whose meter then counts it."""
    return (work(home, shard) for shard in shards)


def measure(home: Home, project: str, task: dict[str, Any], case: Case | None, examine: bool) -> list[Outcome]:
    """Grade one task's patches as `grade --predictions --measure` does. The results are kept in the home."""
    if case is None or case.quarantine:
        lost = "the task is missing or quarantined"
        return [
            Outcome(project, task["commit"], row["name"], row["label"], True, True, lost) for row in task["patches"]
        ]
    journal = home.path / "cache" / "yardstick" / f"{case.verifier.id}{'-examined' * examine}.json"
    if not journal.exists():
        journal.parent.mkdir(parents=True, exist_ok=True)
        predictions = journal.with_suffix(".jsonl")
        rows = (
            {"instance_id": case.task.id, "model_patch": patch_for(home, case, row["files"]), "label": row["label"]}
            for row in task["patches"]
        )
        predictions.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        measured = Flywheel(home.path).measure_predictions(predictions, all_reasons=False, examine=examine)
        journal.write_text(json.dumps(measured["results"]))
    outcomes = []
    for row, result in zip(task["patches"], json.loads(journal.read_text()), strict=True):
        right = "pass" if row["label"] == "correct" else "fail"
        examined = "fail" if result.get("examination") == "proved wrong" else result["verdict"]
        errors = result["verdict"] != right, examined != right
        outcomes.append(
            Outcome(project, task["commit"], row["name"], row["label"], *errors, "; ".join(result["reasons"]))
        )
    return outcomes


def targets(home: Home, outcomes: Sequence[Outcome], cases: Sequence[Case], examine: bool) -> Iterator[Target]:
    """Yield both error rates, and the shares of tasks that are forgeable and that the oracle reaches."""
    most_passing = 15 if any(case.verifier.advised for case in cases) else 40
    for label, what, most in (
        ("wrong", "wrong patches that pass", most_passing),
        ("correct", "valid ones that fail", 3),
    ):
        rows = [outcome for outcome in outcomes if outcome.label == label]
        yield at_most(f"% of {len(rows)} {what}", 100 * sum(row.is_error for row in rows) / len(rows), most, digits=1)
        if examine:
            yield figure(
                "the same, when examined", 100 * sum(row.is_error_when_examined for row in rows) / len(rows), 1
            )
    histories = [load_task_history(home.store, case) for case in cases]
    if advice := [history.advice for history in histories if history.advice]:
        yield figure("median tokens to the advisor", statistics.median(each.input_tokens for each in advice), 0)
        yield figure("median tokens from it", statistics.median(each.output_tokens for each in advice), 0)
    if cases:
        reached = sum(history.reached for history in histories)
        forgeable = sum(case.verifier.forgeable for case in cases)
        yield at_most(f"% of {len(cases)} tasks that are forgeable", 100 * forgeable / len(cases), 2, digits=1)
        yield at_least("% whose change the oracle reaches", 100 * reached / len(cases), 95, digits=1)


def main() -> None:
    parser = make_parser(__doc__, reads_sources=False)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--half", choices=["tuning", "held-out"], default="tuning")
    parser.add_argument("--project", action="append", default=[], help="only this one; repeatable")
    parser.add_argument("--examine", action="store_true", help="also search with each passing patch in hand")
    options = parser.parse_args()
    home = Home(options.home, load_settings())
    by_commit = {case.task.commit: case for case in active_cases(home.store, "default")}
    outcomes, cases, seconds = [], [], []
    for path in sorted((PATCHES / options.half).glob("*.json")):
        for task in json.loads(path.read_text()) if path.stem in (options.project or [path.stem]) else ():
            case = by_commit.get(task["commit"])
            if case:
                case, spent = hardened(home, case)
                cases.append(case)
                seconds += [spent] if spent else []
            outcomes += measure(home, path.stem, task, case, options.examine) if task["patches"] else []
    errors = [[row.project, row.commit[:8], row.name, row.reason[:200]] for row in outcomes if row.is_error]
    console.print(table(errors, ("project", "commit", "misjudged patch", "why it failed")))
    results = list(targets(home, outcomes, cases, options.examine))
    if seconds:
        results.append(at_most("median CPU seconds to harden a task", statistics.median(seconds), 30))
    report(results, options.json)


if __name__ == "__main__":
    main()
