"""How each command's result looks without `--json`."""

import sys
from collections.abc import Mapping
from typing import Any

from swe_flywheel.flows.summaries import stage_tables as tables
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.progress import open_console, table
from swe_flywheel.infra.text import printable, some

Json = dict[str, Any]
_out = open_console(sys.stdout)
_LISTED = 20


def _text(text: str) -> None:
    print(printable(text))


def _told(value: Any) -> str:
    if isinstance(value, Mapping):
        return tables.told_counts(value)
    if isinstance(value, list):
        return some(value, 5) or "none"
    return "none" if value is None else str(value)


def fields(result: Json) -> None:
    _out.print(table((name.replace("_", " "), _told(value)) for name, value in result.items()))


def iterations(result: Json) -> None:
    columns = ("number", "tasks", "rollouts", "started_from", "checkpoint")
    rows = ([*(one[name] for name in columns), "yes" if one["promoted"] else "no"] for one in result["iterations"])
    _out.print(table(rows, ("iteration", "tasks", "rollouts", "started from", "checkpoint", "promoted")))


def mined(result: Json) -> None:
    _out.print(table([*tables.mine_rows(result), ("dataset", _told(result["dataset"]))]))


def nothing(result: Json) -> None:
    """The command has said it all while it ran."""


def status(result: Json) -> None:
    fields({name: value for name, value in result.items() if name not in ("funnel", "rejected")})
    if result["funnel"]:
        rows = ([kind, one["candidates"], one["admitted"], _reasons(one)] for kind, one in result["funnel"].items())
        _out.print(table(rows, ("kind", "candidates", "admitted", "rejected")))


def _reasons(funnel: Json) -> str:
    return "\n".join(f"{count} {reason}" for reason, count in funnel["rejected"].items())


def source_list(result: list[Json]) -> None:
    if not result:
        return _text("No sources yet. Run `flywheel mine SOURCE`, or add [[sources]] to flywheel.toml.")
    columns = ("id", "location", "state", "license", "candidates", "tasks", "error")
    _out.print(table((["" if one[name] is None else one[name] for name in columns] for one in result), columns))


def source_log(result: Json) -> None:
    _text(result["log"] or "Nothing has been built.")
    for one in result["rejections"]:
        what = one["commit"][:12] if one["commit"] else one["focus"]
        _text(": ".join(filter(None, (f"{one['kind']} {what}", one["reason"], one["detail"]))))
    for lost in result["lost_tests"]:
        _text(f"lost test {lost['test']}: {lost['cause']}")
    for credential in result["credentials"]:
        _text(f"credential {credential['path']}: {credential['fate']}")
    _text(f"{result['location']}: {result['error'] or result['state']}")


def task_list(result: list[Json]) -> None:
    if not result:
        return _text("No tasks yet. Run `flywheel mine SOURCE`.")
    columns = ("id", "kind", "split", "state", "audit")
    rows = (
        [*(row[name] for name in columns), "yes" * row["forgeable"], row["verifier_version"], row["focus"]]
        for row in result
    )
    _out.print(table(rows, (*columns, "forgeable", "verifier", "changes")))


def task(result: Json) -> None:
    counted: Json = {name: len(result[name]) for name in ("pass_to_pass", "sealed_checks")}
    rates = {name: f"{one['solved']} of {one['n']}" for name, one in result["solve_rates"].items()}
    counted["lost_tests"] = "\n".join(f"{lost['test']}: {lost['cause']}" for lost in result["lost_tests"][:20])
    result = result | {"solve_rates": rates, "overlays": [overlay["name"] for overlay in result["overlays"]]}
    fields({name: value for name, value in result.items() if name not in ("statement", "gold_patch")} | counted)
    _text(f"\n{result['statement']}\n\n{result['gold_patch']}".replace("\r\n", "\n"))


def _flag(flag: Json) -> str:
    return "step {step} {kind}: {command}".format(**flag)


def verdicts(result: Json | list[Json]) -> None:
    for one in result if isinstance(result, list) else [result]:
        kept = f", rollout {one['rollout']} by {one['model_name_or_path']}" if one["rollout"] else ""
        version = f"{one['verifier_version']}{' (forgeable)' * one['forgeable']}"
        _text(f"{one['verdict']}: task {one['instance_id']}, verifier version {version}{kept}")
        for reason in (*one["reasons"], *map(_flag, one.get("flags", ()))):
            _text(f"  {reason}")


def listening(result: Json) -> None:
    token = ", for clients with the token" if result["token_required"] else ""
    _text(f"Grading at {result['url']}{token}. The routes are described at {result['docs']}. Ctrl-C stops it.")


def rollouts(result: Json) -> None:
    _out.print(table([("checkpoint", result["checkpoint"]), *tables.rollout_rows(result)]))


def audited(result: Json) -> None:
    for finding in result["findings"][:_LISTED]:
        _text("{kind} on task {task}: rollout {rollout} ({author})".format(**finding))
        _text("".join(f"    {line}\n" for line in (*finding["evidence"].splitlines(), f"$ {finding['command']}")))
    for flag in result["flagged"][:_LISTED]:
        _text(f"rollout {flag['rollout']}: {_flag(flag)}")
    if len(result["findings"]) > _LISTED:
        _text(f"These are the first {_LISTED} findings; --json has them all.")
    _out.print(table(tables.audit_rows(result)))


def hardened(result: Json) -> None:
    for one in result["revised"]:
        _text("\n  ".join(["task {task}: version {from} to {to}".format(**one), *one["changes"]]))
    for one in result["quarantined"]:
        _text("task {task}: quarantined, because {reason}".format(**one))
    _out.print(table(tables.harden_rows(result)))


def rollout_list(result: list[Json]) -> None:
    if not result:
        return _text("No rollouts yet. Run `flywheel rollout`, or `flywheel grade --predictions FILE`.")
    columns = ("id", "task", "author", "verdict", "label", "label_source")
    rows = ([*(one[name] or "" for name in columns), len(one["flags"]) or ""] for one in result)
    _out.print(table(rows, (*columns[:5], "labelled by", "flags")))


def rollout(result: Json) -> None:
    _text(f"{result['statement']}\n\n{result['patch'] or '(the empty patch)'}".replace("\r\n", "\n"))
    shown = ("id", "task", "author", "verdict", "reasons", "label", "label_source", "doubt", "command")
    fields({name: result[name] for name in shown if result[name]})
    _text("\n".join([result["evidence"], *map(_flag, result["flags"])]))


def replayed(result: Json) -> None:
    fields({name: value for name, value in result.items() if name not in ("witness", "evidence")})
    if not (witness := result["witness"]):
        return _text(result["evidence"])
    _text(witness["call"])
    fields({name: witness[name] for name in ("start", "gold", "patch")})
    _text("The witness holds." if witness["holds"] else "The witness does not tell the patch from gold.")


def reviewed(result: Json) -> None:
    if not result["waiting"]:
        return _text("Nothing is undecided.")
    advice = " Run `flywheel harden` to act on the labels." if result["labelled"] else ""
    _text(f"\nLabelled {result['labelled']}; {result['waiting'] - result['labelled']} still undecided.{advice}")


def verifier(result: Json) -> None:
    _text(f"{result['statement']}\n")
    counted = {name: len(result[name]) for name in ("pass_to_pass", "sealed_checks")}
    listed = ("statement", "versions", "changes")
    fields(
        {name: value for name, value in result.items() if name not in listed}
        | counted
        | {"waivers": [*result["waivers"]]}
    )
    _checks("", result["sealed_checks"])
    for one in result["versions"]:
        _text("\n  ".join([f"version {one['version']}", *(one["changes"] or ["as mined"])]))


def _checks(mark: str, sealed: list[Json]) -> None:
    for one in sealed[: _LISTED // 2]:
        _text("".join(f"{mark}{line}\n" for line in (*one["call"].splitlines(), f"# {one['expected']}")))
    if len(sealed) > _LISTED // 2:
        _text(f"{mark}... and {len(sealed) - _LISTED // 2} more; --json has them all.\n")


def verifier_diff(result: Json) -> None:
    _text("\n  ".join(["task {task}: version {from} to {to}".format(**result), *result["changes"]]) + "\n")
    tests = [*(f"- {test}\n" for test in result["tests_removed"]), *(f"+ {test}\n" for test in result["tests_added"])]
    _text("".join([result["statement"], result["test_files"], *tests]))
    _checks("- ", result["sealed_removed"])
    _checks("+ ", result["sealed_added"])


def edited(result: Json) -> None:
    moved = [f"rollout {name} now gets: {verdict}" for name, verdict in result["verdicts_changed"].items()]
    lineage = [" ".join(row) for row in tables.lineage_rows(result)]
    _text("\n  ".join(["task {task}: version {from} to {to}".format(**result), *result["changes"], *moved, *lineage]))


def set_list(result: list[Json]) -> None:
    if not result:
        return _text("No sets yet. Run `flywheel mine SOURCE`.")
    _out.print(
        table(([one["name"], one["tasks"], "yes" * one["frozen"]] for one in result), ("set", "tasks", "frozen"))
    )


def frozen(result: Json) -> None:
    _text("Frozen as {name}, with {tasks} tasks. Give that name to --set.".format(**result))
    if result["forgeable"]:
        _text(f"{len(result['forgeable'])} are forgeable, which trainers get only with training.include_forgeable.")


def trained(result: Json) -> None:
    _out.print(table([*tables.train_rows(result), ("folder", result["folder"])]))


def evaluated(result: Json) -> None:
    _out.print(table(*suite_table(result)) if "suite" in result else table(tables.evaluation_rows(result)))


def decisions(result: list[Json]) -> None:
    if not result:
        return _text("No decisions yet. `flywheel run` makes one in each iteration.")
    _out.print(table(map(tables.decision_row, result), ("decision", "reasons")))


def exported(result: Json) -> None:
    counts = [(name, result[name]) for name in ("tasks", "rollouts", "taskset") if name in result]
    rows = [*counts, *(("wrote", path) for path in result["files"])]
    rows += [("marked forgeable", f"{len(result['forgeable'])} tasks")] if result["forgeable"] else []
    rows += [(f"left out {task}", cause) for task, cause in list(result["skipped"].items())[:_LISTED]]
    rows += [("not carried", f"{check}, for {len(tasks)} tasks") for check, tasks in result["not_carried"].items()]
    rows += [("quality gate failed", f"{rule}: {some(ids)}") for rule, ids in result.get("gate", {}).items()]
    _out.print(table([*rows, *([("its images come from", result["next"])] if "next" in result else [])]))


def imported(result: Json) -> None:
    fields({"tasks": len(result["tasks"]), "rollouts": len(result["rollouts"]), "rejected": result["rejected"]})


def image_list(result: Json) -> None:
    _out.print(table([("images", f"{len(result['images'])}: {_told(result['images'])}"), *result["failed"].items()]))


def serving(result: Json) -> None:
    when = (
        f"on the schedule '{result['cron']}'" if result["cron"] else "only when you start it, since there is no --cron"
    )
    _text(f"Prefect UI: {result['ui']}\nDeployments: {', '.join(result['deployments'])}")
    _text(f"The loop runs {when}. Ctrl-C stops serving.")


def collected(result: Json) -> None:
    told = f"{result['bytes'] / 1e6:.1f} MB: {result['blobs']} blobs and {len(result['folders'])} folders"
    _text(f"{'Would free' if result['dry_run'] else 'Freed'} {told}.")


def checkpoint_list(result: list[Json]) -> None:
    if not result:
        return _text("No checkpoints yet. Run `flywheel train`, or `flywheel run`.")
    columns = ("id", "kind", "model", "parent")
    rows = ([*(one[name] or "" for name in columns), "yes" * one["promoted"]] for one in result)
    _out.print(table(rows, (*columns, "promoted")))


def checks(result: Json) -> None:
    rows = ((one["name"], "ok" if one["ok"] else "no", one["detail"], one["mend"]) for one in result["checks"])
    _out.print(table(rows, ("check", "works", "detail", "to mend")))
    _text("Mining and grading can run here." if result["ok"] else "Mining and grading need git and a working sandbox.")
