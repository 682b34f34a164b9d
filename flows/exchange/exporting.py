"""Exporting a set in another tool's format. The files are written beside their place, and moved there once whole."""

from pathlib import Path

from swe_flywheel.environments.sets.membership import require_set
from swe_flywheel.flows.exchange.image_specs import task_image
from swe_flywheel.flows.exchange.packs import PACK_NAME, pack_beside, write_pack
from swe_flywheel.flows.exchange.replacing import check_files, check_folder, replace_files, replace_folder
from swe_flywheel.flows.exchange.writers.formats import FORMATS
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, FormatDetails, Written
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.progress import say
from swe_flywheel.infra.storage.staging import staged_beside
from swe_flywheel.infra.text import parse_choice
from swe_flywheel.verifiers.grading.cases import Case, cases_in
from swe_flywheel.verifiers.hardening.renewal.trees import without_unneeded_credentials
from swe_flywheel.verifiers.readiness import offer_set


class ExportResult(FormatDetails):
    """What an export wrote, and what it had to leave out."""

    format: str
    path: str
    files: list[str]
    """The folder, or the file of rows and those beside it."""
    not_carried: dict[str, list[str]]
    """Empty, since every format that grades runs all of our checks."""
    kept: str | None
    """The folder with copies of the replaced files, if no digest showed that they were unedited."""
    skipped: dict[str, str]
    """Why each task that is not in the export was left out."""
    forgeable: list[str]
    """The exported tasks that a forged test report can pass."""


def export_set(home: Home, set_name: str, format_name: str, out: Path, as_is: bool) -> ExportResult:
    """Write a set's tasks, or their rollouts, to `out`. Unless `as_is`, fresh tasks are hardened first.

    Raises `InputError`, and writes nothing, if that would replace a file that is not an earlier export's.
    """
    format_name = parse_choice(format_name, FORMATS, "format")
    export_format = FORMATS[format_name]
    require_set(home.store, set_name)
    _check_destination(export_format, out)
    with staged_beside(out) as staged:
        cases, skipped = _cases_to_export(home, set_name, export_format, as_is)
        written = _write(export_format, ExportJob(home, set_name, cases, staged))
        replaced = replace_folder(staged, out) if export_format.is_folder else replace_files(staged, out)
    if replaced.kept:
        say(f"Nothing shows whether the earlier export was edited, so its files are kept in {replaced.kept}.")

    details = written.details.copy()
    if export_format.holds_tasks:
        details["tasks"] = len(written.cases)
    if export_format.image:
        option = "" if export_format.image is task_image else f" --format {format_name}"
        details["next"] = f"flywheel images build{option}"
    return {
        "format": format_name,
        "path": str(out),
        "files": list(map(str, replaced.files)),
        "not_carried": {},
        "kept": str(replaced.kept) if replaced.kept else None,
        "skipped": {**skipped, **written.skipped},
        "forgeable": [
            case.task.id for case in cases if case.verifier.forgeable and case.task.id not in written.skipped
        ],
        **details,
    }


def _check_destination(export_format: ExportFormat, out: Path) -> None:
    """Refuse a destination that holds the user's files, before any time is spent on hardening."""
    if export_format.is_folder:
        check_folder(out)
    else:
        pack = [pack_beside(out)] if export_format.holds_tasks else []
        check_files(out, [*pack, *(name_beside(out) for name_beside in export_format.side_files)])


def _cases_to_export(
    home: Home, set_name: str, export_format: ExportFormat, as_is: bool
) -> tuple[list[Case], dict[str, str]]:
    """Return the cases to write, and why each other task of the set is left out.

    Rollouts are a record of what happened: their export hardens nothing, and includes those of quarantined tasks.
    """
    if not export_format.holds_tasks:
        return cases_in(home.store, set_name), {}
    offer = offer_set(home, on_threads, set_name, as_is)
    cases = offer.take()
    if not cases:
        raise InputError(f"every task of the set {set_name!r} is quarantined")
    return [without_unneeded_credentials(home, case) for case in cases], offer.explanations()


def _write(export_format: ExportFormat, job: ExportJob) -> Written:
    """Write the format's files and, if it holds tasks, their pack."""
    if export_format.is_folder:
        job.out.mkdir()
    written = export_format.write(job)
    if export_format.holds_tasks:
        write_pack(job.home, written.cases, job.out / PACK_NAME if export_format.is_folder else pack_beside(job.out))
    return written
