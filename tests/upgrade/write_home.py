"""Run by an earlier release, in a folder with `inflection` and `attempts.jsonl`: writes a home and every export.

What its commands then show goes in `shown.json`. Only names that this release has may be used here.
"""

import json
from pathlib import Path

import swe_flywheel
from swe_flywheel.infra.fanout import on_threads
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings import load_settings
from swe_flywheel.trainer.checkpoints import base_checkpoint, keep_weights
from swe_flywheel.verifiers.audit import audit
from swe_flywheel.verifiers.cases import active_cases
from swe_flywheel.verifiers.catalogue import publish_set
from swe_flywheel.verifiers.hardening import harden
from tests.helpers import mine_into

flywheel, home = swe_flywheel.Flywheel(), Home(Path(".flywheel"), load_settings())
mine_into(home, "inflection", limit=2)
(case,) = [case for case in active_cases(home.store, "default") if case.task.kind == "commit"]
task = case.task.id

Path("predictions.jsonl").write_text(Path("attempts.jsonl").read_text().replace("TASK", task))
rollouts = {row["model_name_or_path"]: row["rollout"] for row in flywheel.grade_predictions("predictions.jsonl")}
flywheel.sets_freeze()
flywheel.label(rollouts["letters"], "correct", note="any letter will do")
harden(home, on_threads, audit(home, on_threads, [case]))
publish_set(home, "default")

base = base_checkpoint(home.settings.model.name)
checkpoint = keep_weights(home, "c0ffee0123456789", base, "rl", Path("weights"))
home.store.add(base, checkpoint)
flywheel.checkpoints_promote(checkpoint.id)

for name in ("swebench.jsonl", "swesmith.json", "rollouts.parquet", "harbor", "verifiers", "datasets", "atif"):
    flywheel.export(name.partition(".")[0], Path("exports", name))
flywheel.report("exports/report.html")

calls = [(name, {}) for name in ("tasks_list", "sets_list", "sources_list", "checkpoints_list")]
calls += [("checkpoints_decisions", {}), ("tasks_list", {"set": "default@1"}), ("rollouts_list", {"probes": True})]
calls += [("tasks_show", {"task": row["id"]}) for row in flywheel.tasks_list()]
calls += [("verifiers_show", {"task": task, "version": version}) for version in (1, 2)]
calls += [("rollouts_show", {"rollout": rollout}) for rollout in rollouts.values()]
shown = [(name, arguments, getattr(flywheel, name)(**arguments)) for name, arguments in calls]
Path("shown.json").write_text(json.dumps({"package": swe_flywheel.__file__, "task": task, "calls": shown}))
