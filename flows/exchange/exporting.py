"""Writing a set in another tool's format. Nothing has its name until it is whole."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict

from swe_flywheel.environments.files.trees import write_tree
from swe_flywheel.environments.sets import publish as publishing
from swe_flywheel.environments.sets.membership import alias, require_set
from swe_flywheel.environments.sets.quality_gate import GateFailed, check_quality
from swe_flywheel.flows.exchange.packs import PACK, pack_beside, write_pack
from swe_flywheel.flows.exchange.replacing import check_files, check_folder, replace_files, replace_folder
from swe_flywheel.flows.exchange.rows import write_rows
from swe_flywheel.flows.exchange.writers import atif, harbor, prime, swebench, swesmith
from swe_flywheel.flows.exchange.writers.dataset_card import card
from swe_flywheel.flows.exchange.writers.rollout_rows import rollout_rows
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads, with_progress
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.staging import staged_beside
from swe_flywheel.verifiers.grading.cases import Case, cases_in
from swe_flywheel.verifiers.readiness import offer_set
from swe_flywheel.verifiers.task_views import dataset_rows

Json = dict[str, Any]
_SCREEN = "reading the patch for attempts to cheat"
_FORGERY = "protection from forgery: a forged report passes under SWE-smith's harness, even where forgeable is false"


class ExportResult(TypedDict):
    format: str
    path: str
    files: list[str]
    not_carried: dict[str, list[str]]
    skipped: dict[str, str]
    forgeable: list[str]
    tasks: NotRequired[int]
    rollouts: NotRequired[int]
    taskset: NotRequired[str]
    gate: NotRequired[dict[str, list[str]]]
    next: NotRequired[str]


class Export(NamedTuple):
    home: Home
    set_name: str
    cases: Sequence[Case]
    out: Path

    def in_turn(self) -> Iterable[Case]:
        return with_progress("Exporting", iter(self.cases), len(self.cases))

    def lost(self, sealed: bool = False) -> dict[str, list[str]]:
        """The checks that an image does not run, each with the tasks that have one."""
        having: dict[str, Callable[[Case], object]] = {_SCREEN: bool, "overlays": lambda one: one.task.overlays}
        if sealed:
            having[_FORGERY] = bool
            having["canaries and pytest's integrity"] = bool
            having["sealed checks"] = lambda one: one.verifier.sealed or one.verifier.pins
            having["waivers"] = lambda one: one.verifier.waivers
        found = {check: [one.task.id for one in self.cases if has(one)] for check, has in having.items()}
        return {check: tasks for check, tasks in found.items() if tasks}


def _swebench(export: Export) -> Json:
    write_rows((swebench.row(export.home, case) for case in export.in_turn()), export.out, export.out.suffix.lower())
    write_pack(export.home, export.cases, pack_beside(export.out))
    return {"tasks": len(export.cases), "not_carried": export.lost(), "next": "flywheel images build"}


def _swesmith(export: Export) -> Json:
    home, out, (groups, skipped) = export.home, export.out, swesmith.groups(export.cases)
    if not (cases := [case for group in groups for case in group]):
        raise InputError(f"SWE-smith can run none of these tasks: {next(iter(skipped.values()))}")
    rows = (row for group in groups for row in swesmith.rows(home, group))
    write_rows(with_progress("Exporting", rows, len(cases)), out, out.suffix.lower())
    swesmith.profiles_beside(out).write_text(swesmith.profiles(home, groups))
    write_pack(home, cases, pack_beside(out))
    home.store.add(*(alias(swesmith.instance_id(home, case), case.task) for case in cases))
    lost, then = export._replace(cases=cases).lost(sealed=True), "flywheel images build --format swesmith"
    return {"tasks": len(cases), "skipped": skipped, "not_carried": lost, "next": then}


def _harbor(export: Export) -> Json:
    for case in export.in_turn():
        write_tree(harbor.task_folder(export.home, case), export.out / case.task.id)
    write_pack(export.home, export.cases, export.out / PACK)
    return {"tasks": len(export.cases), "not_carried": export.lost(), "next": "flywheel images build"}


def _verifiers(export: Export) -> Json:
    for path, file in prime.package(export.home, export.set_name, export.cases):
        write_tree({path: file}, export.out)
    write_pack(export.home, export.cases, export.out / PACK)
    about = {"taskset": prime.taskset_id(export.set_name), "next": "flywheel images build"}
    return {"tasks": len(export.cases), "not_carried": export.lost(), **about}


def _datasets(export: Export) -> Json:
    rows, gate = dataset_rows(export.home, export.cases), {}
    try:
        check_quality(export.set_name, rows, export.home.settings.quality)
    except GateFailed as failure:  # It is still the way to move the set to another home.
        gate = failure.rows
    publishing.write_rows(rows, export.out)
    (export.out / "README.md").write_text(card(export.set_name, rows), encoding="utf-8")
    write_pack(export.home, export.cases, export.out / PACK)
    return {"tasks": len(rows), "gate": gate}


def _atif(export: Export) -> Json:
    count = 0
    for count, (rollout, row) in enumerate(rollout_rows(export.home, export.cases), 1):  # noqa: B007
        (export.out / f"{rollout.id}.json").write_text(json.dumps(atif.trajectory(export.home, rollout, row)))
    return {"rollouts": count}


def _rollouts(export: Export) -> Json:
    rows = (row for _, row in rollout_rows(export.home, export.cases))
    return {"rollouts": write_rows(rows, export.out, export.out.suffix.lower())}


_FILES = {"swebench": _swebench, "swesmith": _swesmith, "rollouts": _rollouts}
_FOLDERS = {"harbor": _harbor, "verifiers": _verifiers, "datasets": _datasets, "atif": _atif}
FORMATS = (*_FILES, *_FOLDERS)


def export_set(home: Home, set_name: str, format_name: str, out: Path, as_is: bool) -> ExportResult:
    require_set(home.store, set_name)
    if is_folder := format_name in _FOLDERS:
        check_folder(out)
    else:
        beside = {"swebench": [pack_beside(out)], "swesmith": [pack_beside(out), swesmith.profiles_beside(out)]}
        check_files(out, beside.get(format_name, []))
    with staged_beside(out) as staged:
        cases, skipped = _exported_cases(home, set_name, format_name, as_is)
        if is_folder:
            staged.mkdir()
        result = (_FILES | _FOLDERS)[format_name](Export(home, set_name, cases, staged))
        if is_folder:
            replace_folder(staged, out)
        files = [out] if is_folder else replace_files(staged, out)
    if _FORGERY in result.get("not_carried", ()):
        say(f"These rows have no {_FORGERY}. Train on another format.")
    skipped |= result.get("skipped", {})
    forgeable = [case.task.id for case in cases if case.verifier.forgeable and case.task.id not in skipped]
    about = {"format": format_name, "path": str(out), "files": list(map(str, files)), "not_carried": {}}
    return cast(ExportResult, about | result | {"skipped": skipped, "forgeable": forgeable})


def _exported_cases(home: Home, set_name: str, format_name: str, as_is: bool) -> tuple[list[Case], dict[str, str]]:
    """The tasks to write, and why any other is left out.

    Rollouts are a record of what happened: they harden nothing, and include those of quarantined tasks.
    """
    if format_name in ("atif", "rollouts"):
        return cases_in(home.store, set_name), {}
    offer = offer_set(home, on_threads, set_name, as_is)
    if not (cases := offer.take()):
        raise InputError(f"every task of the set {set_name!r} is quarantined")
    return cases, offer.explanations()
