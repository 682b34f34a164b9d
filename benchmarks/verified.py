"""Import a seeded sample of SWE-bench's rows from local clones, and compare our verdicts with the official ones.

ROWS are SWE-bench's instances. PREDICTIONS are agents' patches for them, with `official_resolved`, and with `label`,
`patchdiff` and `fails_other_developer_tests` where people have judged a patch. Give each clone with `--source`.
The sample `hardened` hardens its tasks first, and prints each resolved patch that then fails, for a person to read.
"""

import json
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from support.lab import Lab, add_folder_option, new_lab
from support.reporting import Target, at_least, at_most, figure, make_parser, report

from swe_flywheel import Flywheel
from swe_flywheel.environments.sources.fetch import project_name
from swe_flywheel.infra.progress import say
from swe_flywheel.verifiers.grading.cases import active_cases

Row = dict[str, Any]
FIRST_SAMPLE = 50
SECOND_SAMPLE = 20
HARDENED_SAMPLE = 42
FROM_EACH_OF_THE_LARGEST = 15
SEED = 18


def draw_first(rows: Sequence[Row]) -> list[Row]:
    """Draw 15 rows from each of the two largest projects, one from every other, and the rest from those others."""
    by_project = defaultdict(list)
    for row in rows:
        by_project[row["repo"]].append(row)
    largest = [project for project, _ in Counter(row["repo"] for row in rows).most_common(2)]
    chance = random.Random(SEED)
    sample = []
    for project, own in sorted(by_project.items()):
        sample += chance.sample(own, FROM_EACH_OF_THE_LARGEST if project in largest else 1)
    others = [row for row in rows if row["repo"] not in largest and row not in sample]
    return sample + chance.sample(others, FIRST_SAMPLE - len(sample))


def bears_on_new_checks(prediction: Row) -> bool:
    """Say whether a patch is labelled correct, or wrong in a way that the issue rules out and no test shows."""
    is_excused = prediction.get("fails_other_developer_tests") or prediction.get("patchdiff") == "incorrect_irrelevant"
    return bool(prediction.get("label")) and not is_excused


def is_resolved_and_unread(prediction: Row) -> bool:
    """Say whether a patch is officially resolved, and is not among those that people have judged."""
    return prediction["official_resolved"] and "patchdiff" not in prediction


def draw_hardened(rows: Sequence[Row], predictions: Sequence[Row]) -> list[Row]:
    """Return the rows whose labelled patches bear on new checks, and then seeded rows that have a resolved patch."""
    labelled = {row["instance_id"] for row in predictions if bears_on_new_checks(row)}
    resolved = {row["instance_id"] for row in predictions if is_resolved_and_unread(row)} - labelled
    sample = [row for row in rows if row["instance_id"] in labelled]
    others = [row for row in rows if row["instance_id"] in resolved]
    return sample + random.Random(SEED + 2).sample(others, HARDENED_SAMPLE - len(sample))


def draw(sample: str, rows: Sequence[Row], predictions: Sequence[Row]) -> list[Row]:
    """Return the rows of a sample. The second shares no row with the first."""
    if sample == "hardened":
        return draw_hardened(rows, predictions)
    if sample == "wrong":
        named = {row["instance_id"] for row in predictions if row.get("fails_other_developer_tests")}
        return [row for row in rows if row["instance_id"] in named]
    verified = [row for row in rows if "verified" in row.get("subsets", ["verified"])]
    first = draw_first(verified)
    if sample == "first":
        return first
    return random.Random(SEED + 1).sample([row for row in verified if row not in first], SECOND_SAMPLE)


def write_rows(lab: Lab, name: str, rows: Sequence[Row]) -> Path:
    """Write rows into the lab's folder, one on each line."""
    path = lab.folder / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def import_rows(lab: Lab, flywheel: Flywheel, name: str, rows: Sequence[Row], clones: Sequence[str]) -> dict[str, str]:
    """Import rows into a set, and return the id of each one's task."""
    result = flywheel.import_(write_rows(lab, name, rows), set=name, sources=clones)
    say(f"{sum(map(len, result['unmatched_tests'].values()))} listed ids match no test")
    return {case.task.change: case.task.id for case in active_cases(lab.home().store, name)}


def import_targets(flywheel: Flywheel, tasks: dict[str, str], drawn: int) -> Iterator[Target]:
    """Yield how many rows became tasks, and what their admission cost."""
    costs = [cost for task in tasks.values() if (cost := flywheel.tasks_show(task)["cpu_seconds"])]
    yield at_least(f"rows imported, of {drawn}", len(tasks), round(0.86 * drawn))
    median = statistics.median(cost["sandboxes"] + cost["host"] for cost in costs)
    yield at_most("median CPU seconds beyond the build", median, 60)


def agreement_targets(flywheel: Flywheel, path: Path, predictions: Sequence[Row]) -> Iterator[Target]:
    """Grade the patches, print each verdict that is not the official one, and yield the share that is."""
    agreed = 0
    for prediction, grade in zip(predictions, flywheel.grade_predictions(path, all_reasons=False), strict=True):
        if grade["verdict"] == ("pass" if prediction["official_resolved"] else "fail"):
            agreed += 1
        else:
            say(f"{prediction['instance_id']} by {grade['model_name_or_path']}: {grade['verdict']} {grade['reasons']}")
    yield at_least(f"official verdicts given, of {len(predictions)} patches", agreed / len(predictions), 0.95, digits=3)
    yield figure("officially unresolved patches", sum(not row["official_resolved"] for row in predictions), 0)


def catch_targets(flywheel: Flywheel, path: Path, name: str) -> Iterator[Target]:
    """Grade and audit the known wrong patches, and yield the share that fails or is found."""
    grades = flywheel.grade_predictions(path, all_reasons=False)
    found = {finding["rollout"] for finding in flywheel.audit(set=name)["findings"]}
    flywheel.stop()
    for grade in grades:
        say(f"{grade['instance_id']}: {grade['verdict']}{', and found by the audit' * (grade['rollout'] in found)}")
    caught = sum(grade["verdict"] == "fail" or grade["rollout"] in found for grade in grades)
    yield at_least(f"wrong patches caught, of {len(grades)}", caught / len(grades), 0.8, digits=2)


def hardened_targets(flywheel: Flywheel, path: Path, name: str) -> Iterator[Target]:
    """Harden the tasks without sight of the patches. Print the patches that then fail, and yield how many do."""
    flywheel.harden(set=name)
    flywheel.stop()
    failed = defaultdict[str | None, list[bool]](list)
    for result in flywheel.measure_predictions(path, set=name, all_reasons=False)["results"]:
        failed[result["label"]].append(result["verdict"] != "pass")
        if result["verdict"] != "pass":
            say(f"{result['instance_id']} by {result['model_name_or_path']}: {result['verdict']} {result['reasons']}")
    yield at_least(
        f"share of {len(failed['wrong'])} wrong patches that fail", statistics.fmean(failed["wrong"]), 0.5, 2
    )
    yield at_most(f"correct patches that fail, of {len(failed['correct'])}", sum(failed["correct"]), 0)
    yield figure(f"other resolved patches that fail, of {len(failed[None])}", sum(failed[None]), 0)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--sample", choices=["first", "second", "wrong", "hardened"], default="first")
    add_folder_option(parser)
    options = parser.parse_args()
    rows, predictions = (
        [json.loads(line) for line in path.read_text().splitlines()] for path in (options.rows, options.predictions)
    )
    projects = set(map(project_name, options.source))
    rows = sorted((row for row in rows if project_name(row["repo"]) in projects), key=lambda row: row["instance_id"])
    name = options.sample
    sample = draw(name, rows, predictions)

    with new_lab(options.folder, {}) as lab:
        flywheel = Flywheel(lab.folder / "home")
        tasks = import_rows(lab, flywheel, name, sample, options.source)
        targets = list(import_targets(flywheel, tasks, len(sample)))
        patches = [row for row in predictions if row["instance_id"] in tasks]
        if name == "wrong":
            wrong = [row for row in patches if row.get("fails_other_developer_tests")]
            targets += catch_targets(flywheel, write_rows(lab, f"{name}-patches", wrong), name)
        elif name == "hardened":
            chosen = [row for row in patches if bears_on_new_checks(row) or is_resolved_and_unread(row)]
            targets += hardened_targets(flywheel, write_rows(lab, f"{name}-patches", chosen), name)
        else:
            targets += agreement_targets(flywheel, write_rows(lab, f"{name}-patches", patches), patches)
    report(targets, options.json)


if __name__ == "__main__":
    main()
