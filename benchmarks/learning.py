"""Measure whether RL makes a real model better at packages that it never trained on, and better than a fixed rule.

The packages, the seeds and the prompt (`hint = "line"`, one answer) were fixed before any run on the test packages.
Tune the training settings only with `--source pypi:semver==3.0.4 --source pypi:parse==1.20.2`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from support.lab import FROM_BASE, MODEL, Lab, add_folder_option, evaluation_command, gain_targets, new_lab
from support.reporting import Target, at_least, at_most, figure, make_parser, report
from support.rules import LikeliestGuessRule, list_guesses

from swe_flywheel.api.results import PredictionResult
from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.progress import console, table
from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from swe_flywheel.verifiers.grading.cases import active_cases

TRAINING = ["pypi:toolz==1.0.0", "pypi:funcy==2.0", "pypi:voluptuous==0.15.2", "pypi:h11==0.14.0"]
TEST = ["pypi:cachetools==5.5.2", "pypi:isodate==0.7.2", "pypi:schema==0.7.7", "pypi:tinydb==4.8.2"]
SEEDS = (1, 2, 3)
TRAINING_TASKS = 480
TEST_TASKS = 300
LEAST_GAIN_POINTS = 6
SETTINGS: dict[str, Any] = {
    "mining": {"kinds": ["mutation"]},
    "model": {"name": MODEL, "agent": "single", "hint": "line", "context_tokens": 640},
    "training": {
        "include_forgeable": True,
        "warm_start_examples": 320,
        "steps": 24,
        "groups": 8,
        "learning_rate": 2e-4,
        "pack_tokens": 448,
        "calibration_tasks": 0,
        "audit_every": 0,
    },
    "evaluation": {"efforts": ["high"], "samples": 2},
}
SolveRates = dict[str, dict[str, float]]
"""For each model or rule, by name, its solve rate on each task."""


def hint_targets(lab: Lab) -> Iterator[Target]:
    """Yield how much the `line` hint gives away on the held-out tasks."""
    home = lab.home()
    cases = active_cases(home.store, "test")
    setup = AgentSetup("single", "line", SETTINGS["model"]["context_tokens"])
    guesses_by_task = [list_guesses(home, case) for case in cases]
    prompts = [make_edit_prompt(home, case, setup) for case in cases]
    guessable = fmean(any(guess.is_gold for guess in guesses) for guesses in guesses_by_task)
    shown = fmean(prompt.gold_reply() in prompt.messages("high")[-1]["content"] for prompt in prompts)
    yield at_least("held-out tasks", len(cases), TEST_TASKS)
    yield figure("tasks whose fix is one of the marked line's mutations (%)", 100 * guessable, digits=1)
    yield figure("mutations that the marked line allows, on average", fmean(map(len, guesses_by_task)), digits=1)
    yield figure("tasks whose fixed line is somewhere in the prompt (%)", 100 * shown, digits=1)
    yield figure("kinds of bug", len({case.task.change for case in cases}), digits=0)


def rule_predictions(lab: Lab) -> Iterator[dict[str, str]]:
    """Yield each rule's predictions for the held-out tasks. A task that allows no guess gets the empty patch."""
    home = lab.home()
    training_guesses = [guess for case in active_cases(home.store, "default") for guess in list_guesses(home, case)]
    likeliest = LikeliestGuessRule(training_guesses)
    for case in active_cases(home.store, "test"):
        task = case.task.id
        guesses = list_guesses(home, case)
        chosen_by_rule = {
            "rule: any guess": seeded(task).choices(guesses, k=SETTINGS["evaluation"]["samples"]) if guesses else [],
            "rule: likeliest guess": [likeliest.choose(guesses)] if guesses else [],
        }
        for rule, chosen in chosen_by_rule.items():
            for patch in [guess.patch.decode(errors="replace") for guess in chosen] or [""]:
                yield {"instance_id": task, "model_name_or_path": rule, "model_patch": patch}


def evaluate_rules(lab: Lab) -> SolveRates:
    """Grade the predictions of the rules that need no model."""
    file = lab.folder / "rules.json"
    file.write_text(json.dumps(list(rule_predictions(lab))))
    results: list[PredictionResult] = lab.run("grade", "--predictions", file)
    passed: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        passed[result["model_name_or_path"]][result["instance_id"]].append(result["verdict"] == "pass")
    return {rule: {task: fmean(passes) for task, passes in by_task.items()} for rule, by_task in passed.items()}


def train_checkpoints(lab: Lab) -> dict[str, str]:
    """Train from the base model, and return the ids of the checkpoints before and after RL."""
    trained = lab.train(*FROM_BASE)
    return {"warm start": trained["started_from"], "RL": trained["checkpoint"]}


def evaluate_controls(lab: Lab, checkpoints: Mapping[str, str]) -> SolveRates:
    """Evaluate the checkpoints with greedy decoding, and a model that has more supervised training in place of RL."""
    greedy = lab.but(evaluation={"temperature": 0, "samples": 1})
    rates = {f"{name}, greedy": greedy.evaluate(checkpoint)["by_task"] for name, checkpoint in checkpoints.items()}
    # It sees as many gold fixes as the warm start and RL together drew tasks.
    training = lab.settings["training"]
    examples = training["warm_start_examples"] + training["steps"] * training["groups"]
    supervised = lab.but(training={"warm_start_examples": examples, "steps": 1}).train(*FROM_BASE)["started_from"]
    return rates | {"supervised": lab.evaluate(supervised)["by_task"]}


def run_seed(lab: Lab, seed: int, with_controls: bool) -> tuple[SolveRates, float]:
    """Train and evaluate with one seed. Return the solve rates, and the minutes that it took without the controls."""
    with lab.branch(f"seed-{seed}") as branch:
        seeded_lab = branch.but(training={"seed": seed})
        checkpoints = train_checkpoints(seeded_lab)
        rates = {name: seeded_lab.evaluate(checkpoint)["by_task"] for name, checkpoint in checkpoints.items()}
        if with_controls:
            rates |= evaluate_controls(seeded_lab, checkpoints)
    return rates, seeded_lab.minutes_for(("train", *FROM_BASE), *map(evaluation_command, checkpoints.values()))


def mean_over_seeds(runs: Sequence[SolveRates]) -> SolveRates:
    """Average each of the first run's solve rates over the runs that have it."""
    return {
        name: {task: fmean(run[name][task] for run in runs if task in run.get(name, ())) for task in by_task}
        for name, by_task in runs[0].items()
    }


def percent_solved(by_task: Mapping[str, float]) -> float:
    """Return the mean solve rate in percent, to one decimal."""
    return round(100 * fmean(by_task.values()), 1)


def targets(lab: Lab, seeds: Sequence[int], with_controls: bool) -> Iterator[Target]:
    """Compare RL with its warm start for each seed, and over all seeds also with the best rule."""
    yield from hint_targets(lab)
    with lab.branch("rules") as branch:
        rules = evaluate_rules(branch)

    runs = {}
    for seed in seeds:
        rates, minutes = run_seed(lab, seed, with_controls and seed == seeds[0])
        runs[seed] = rates
        yield at_most(f"seed {seed}: minutes", minutes, 30, digits=1)
        title = f"seed {seed}: RL over the warm start"
        yield from gain_targets(title, rates["RL"], rates["warm start"], LEAST_GAIN_POINTS)
    rows = [[name, *(percent_solved(run[name]) for run in runs.values())] for name in ("warm start", "RL")]
    console.print(table(rows, ("solved (%)", *map(str, seeds))))

    means = mean_over_seeds(list(runs.values()))
    for name, by_task in (rules | means).items():
        yield Target(f"{name}: solved (%, no target)", percent_solved(by_task), 0, True)
    best_rule = max(rules.values(), key=lambda by_task: fmean(by_task.values()))
    yield from gain_targets("all seeds: RL over the warm start", means["RL"], means["warm start"], LEAST_GAIN_POINTS)
    yield from gain_targets("all seeds: RL over the best rule", means["RL"], best_rule, 0)


def main() -> None:
    parser = make_parser(__doc__)
    add_folder_option(parser)
    parser.add_argument("--seed", type=int, action="append", help="in place of 1, 2 and 3; repeatable")
    parser.add_argument("--tasks", type=int, default=TEST_TASKS + 20, help="held out")
    parser.add_argument(
        "--no-controls", action="store_true", help="leave out the first seed's greedy decoding and supervised training"
    )
    options = parser.parse_args()
    with new_lab(options.folder, SETTINGS) as lab:
        lab.mine("default", "train", TRAINING, TRAINING_TASKS)
        lab.mine("test", "test", options.source or TEST, options.tasks)
        report(list(targets(lab, options.seed or SEEDS, not options.no_controls)), options.json)


if __name__ == "__main__":
    main()
