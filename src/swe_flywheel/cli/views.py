"""How each command's result looks without `--json`."""

import sys
from collections.abc import Mapping
from typing import Any

from swe_flywheel.flows import tables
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
    _text(f"{result['location']}: {result['error'] or result['state']}")


def task_list(result: list[Json]) -> None:
    if not result:
        return _text("No tasks yet. Run `flywheel mine SOURCE`.")
    columns = ("id", "kind", "split", "state", "verifier_version", "focus")
    _out.print(table(([one[name] for name in columns] for one in result), (*columns[:4], "verifier", "changes")))


def task(result: Json) -> None:
    counted = {name: len(result[name]) for name in ("pass_to_pass", "sealed_checks")}
    rates = {name: f"{one['solved']} of {one['n']}" for name, one in result["solve_rates"].items()}
    result = result | {"solve_rates": rates, "overlays": [overlay["name"] for overlay in result["overlays"]]}
    fields({name: value for name, value in result.items() if name not in ("statement", "gold_patch")} | counted)
    _text(f"\n{result['statement']}\n\n{result['gold_patch']}".replace("\r\n", "\n"))


def verdicts(result: Json | list[Json]) -> None:
    for one in result if isinstance(result, list) else [result]:
        kept = f", rollout {one['rollout']} by {one['model_name_or_path']}" if one["rollout"] else ""
        _text(f"{one['verdict']}: task {one['instance_id']}, verifier version {one['verifier_version']}{kept}")
        for reason in one["reasons"]:
            _text(f"  {reason}")


def rollouts(result: Json) -> None:
    _out.print(table([("checkpoint", result["checkpoint"]), *tables.rollout_rows(result)]))


def audited(result: Json) -> None:
    for finding in result["findings"][:_LISTED]:
        _text("{kind} on task {task}: rollout {rollout} ({author})".format(**finding))
        _text("".join(f"    {line}\n" for line in finding["evidence"].splitlines()))
    if len(result["findings"]) > _LISTED:
        _text(f"These are the first {_LISTED} findings; --json has them all.")
    _out.print(table(tables.audit_rows(result)))


def hardened(result: Json) -> None:
    for one in result["revised"]:
        _text("\n  ".join(["task {task}: version {from} to {to}".format(**one), *one["changes"]]))
    for one in result["quarantined"]:
        _text("task {task}: quarantined, because {reason}".format(**one))
    _out.print(table(tables.harden_rows(result)))


def trained(result: Json) -> None:
    _out.print(table([*tables.train_rows(result), ("folder", result["folder"])]))


def evaluated(result: Json) -> None:
    _out.print(table(tables.evaluation_rows(result)))


def checks(result: Json) -> None:
    rows = ((one["name"], "ok" if one["ok"] else "no", one["detail"], one["mend"]) for one in result["checks"])
    _out.print(table(rows, ("check", "works", "detail", "to mend")))
    _text("Mining and grading can run here." if result["ok"] else "Mining and grading need git and a working sandbox.")
