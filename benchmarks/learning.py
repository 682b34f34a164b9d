"""Does RL make a real model better at packages that it never trained on, and better than a rule with no model?

The packages, the seeds and the prompt (`hint = "line"`, one answer) were fixed before any run on the test packages.
Tune the training settings only with `--source pypi:semver==3.0.4 --source pypi:parse==1.20.2`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from lab import MODEL, Lab, add_folder_option, gain_targets, new_lab
from reporting import Target, parser, report
from rules import Likeliest, guesses

from swe_flywheel.infra.hashing import seeded
from swe_flywheel.infra.progress import console, table
from swe_flywheel.trainer.agents.factory import AgentSetup, make_edit_prompt
from swe_flywheel.verifiers.grading.cases import active_cases

TRAINING = ["pypi:toolz==1.0.0", "pypi:funcy==2.0", "pypi:voluptuous==0.15.2", "pypi:h11==0.14.0"]
TEST = ["pypi:cachetools==5.5.2", "pypi:isodate==0.7.2", "pypi:schema==0.7.7", "pypi:tinydb==4.8.2"]
SEEDS, TRAINING_TASKS, TEST_TASKS = (1, 2, 3), 480, 300
TRAIN = ("train", "--as-is", "--model", "base")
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
Outcomes = dict[str, Mapping[str, float]]
"""For each contender, its solve rate on each task."""


def without_a_model(lab: Lab) -> Outcomes:
    home = lab.home()
    likeliest = Likeliest([one for case in active_cases(home.store, "default") for one in guesses(home, case)])
    options, rows = {case.task.id: guesses(home, case) for case in active_cases(home.store, "test")}, []
    for task, found in options.items():
        drawn = seeded(task).choices(found, k=SETTINGS["evaluation"]["samples"]) if found else []
        chosen = {"rule: any guess": drawn, "rule: likeliest guess": [likeliest.choose(found)] if found else []}
        for rule, picked in chosen.items():
            patches = [one.patch.decode(errors="replace") for one in picked] or [""]
            rows += [{"instance_id": task, "model_name_or_path": rule, "model_patch": one} for one in patches]
    (file := lab.folder / "rules.json").write_text(json.dumps(rows))
    verdicts: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for one in lab("grade", "--predictions", file):
        verdicts[one["model_name_or_path"]][one["instance_id"]].append(one["verdict"] == "pass")
    return {rule: {task: fmean(seen) for task, seen in by_task.items()} for rule, by_task in verdicts.items()}


def given_away(lab: Lab) -> Iterator[Target]:
    home = lab.home()
    cases, setup = active_cases(home.store, "test"), AgentSetup("single", "line", SETTINGS["model"]["context_tokens"])
    options, agents = [guesses(home, case) for case in cases], [make_edit_prompt(home, case, setup) for case in cases]
    figures = {
        "tasks whose fix is one of the marked line's mutations (%)": 100
        * fmean(any(g.is_gold for g in one) for one in options),
        "mutations that the marked line allows, on average": fmean(map(len, options)),
        "tasks whose fixed line is somewhere in the prompt (%)": 100
        * fmean(one.gold_reply() in one.messages("high")[-1]["content"] for one in agents),
        "kinds of bug": len({case.task.change for case in cases}),
    }
    yield Target("held-out tasks", len(cases), TEST_TASKS, len(cases) >= TEST_TASKS)
    yield from (Target(f"{name} (no target)", round(value, 1), 0, True) for name, value in figures.items())


def evaluating(checkpoint: str) -> tuple[str, ...]:
    return "eval", checkpoint, "--set", "test", "--split", "test"


def checkpoints(lab: Lab) -> dict[str, str]:
    trained = lab(*TRAIN)
    return {"warm start": trained["started_from"], "RL": trained["checkpoint"]}


def controls(lab: Lab) -> Outcomes:
    greedy, options = lab.but(evaluation={"temperature": 0, "samples": 1}), lab.settings["training"]
    outcomes = {f"{name}, greedy": greedy(*evaluating(one))["by_task"] for name, one in checkpoints(lab).items()}
    # It sees as many gold fixes as the warm start and RL together drew tasks.
    examples = options["warm_start_examples"] + options["steps"] * options["groups"]
    supervised = lab.but(training={"warm_start_examples": examples, "steps": 1})(*TRAIN)["started_from"]
    return outcomes | {"supervised": lab(*evaluating(supervised))["by_task"]}


def targets(lab: Lab, seeds: Sequence[int], with_controls: bool) -> Iterator[Target]:
    yield from given_away(lab)
    with lab.branch("rules") as branch:
        rules, runs = without_a_model(branch), dict[int, Outcomes]()
    for seed in seeds:
        with lab.branch(f"seed-{seed}") as branch:
            made = checkpoints(run := branch.but(training={"seed": seed}))
            runs[seed] = {name: run(*evaluating(one))["by_task"] for name, one in made.items()}
            runs[seed] |= controls(run) if with_controls and seed == seeds[0] else {}
        minutes = run.minutes(TRAIN, *map(evaluating, made.values()))
        yield Target(f"seed {seed}: minutes", round(minutes, 1), 30, minutes <= 30)
        yield from gain_targets(f"seed {seed}: RL over the warm start", runs[seed]["RL"], runs[seed]["warm start"], 6)
    every = {
        name: {task: fmean(run[name][task] for run in runs.values() if task in run.get(name, ())) for task in by_task}
        for name, by_task in runs[seeds[0]].items()
    }
    means = {name: round(100 * fmean(one.values()), 1) for name, one in (rules | every).items()}
    by_seed = ([name, *(round(100 * fmean(run[name].values()), 1) for run in runs.values())] for name in made)
    console.print(table(list(by_seed), ("solved (%)", *map(str, seeds))))
    yield from (Target(f"{name}: solved (%, no target)", mean, 0, True) for name, mean in means.items())
    best = max(rules.values(), key=lambda one: fmean(one.values()))
    yield from gain_targets("all seeds: RL over the warm start", every["RL"], every["warm start"], 6)
    yield from gain_targets("all seeds: RL over the best rule", every["RL"], best, 0)


if __name__ == "__main__":
    arguments = add_folder_option(parser(__doc__))
    arguments.add_argument("--seed", type=int, action="append", help="in place of 1, 2 and 3; repeatable")
    arguments.add_argument("--tasks", type=int, default=TEST_TASKS + 20, help="held out")
    arguments.add_argument(
        "--no-controls", action="store_true", help="leave out the first seed's greedy decoding and supervised training"
    )
    given = arguments.parse_args()
    with new_lab(given.folder, SETTINGS) as mined:
        mined.mine("default", "train", TRAINING, TRAINING_TASKS)
        mined.mine("test", "test", given.source or TEST, given.tasks)
        report(list(targets(mined, given.seed or SEEDS, not given.no_controls)), given.json)
