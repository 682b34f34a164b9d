"""Renders the report and writes it. Its content security policy lets only our own script run, and nothing load."""

import base64
import hashlib
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from typing_extensions import TypedDict

from swe_flywheel.environments.sets.membership import DEFAULT_SET, require_set
from swe_flywheel.flows.report.contents import ReportContents, gather_contents
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home, write_atomically

_FOLDER = Path(__file__).parent
_TEMPLATES = Environment(
    loader=FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_HEAD_BYTES = 1024
_DOCTYPE = b"<!doctype html>\n"
_DIGEST_LINE = re.compile(rb"<!-- sha256 (\w+) -->\n")


class ReportResult(TypedDict):
    """Where `report` wrote the page, and how much it shows."""

    path: str
    tasks: int
    findings: int
    iterations: int
    findings_left_out: int


def write_report(home: Home, set_name: str, out: Path) -> ReportResult:
    """Write a set's report to `out`. An existing file is replaced only if it is empty or an unedited report."""
    if set_name != DEFAULT_SET:
        require_set(home.store, set_name)
    if out.is_dir():
        raise InputError(f"{out} is a folder; give --out the name of a file")
    if out.exists() and not _is_replaceable(out):
        raise InputError(
            f"{out} is not a report, or was edited, so it stays; move or delete it, or choose another --out"
        )
    contents = gather_contents(home, set_name)
    html = _with_digest(render_page(contents).encode())
    try:
        write_atomically(out.resolve(), html)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    return ReportResult(
        path=str(out),
        tasks=len(contents["tasks"]),
        findings=len(contents["findings"]),
        iterations=len(contents["iterations"]),
        findings_left_out=contents["findings_left_out"],
    )


def render_page(contents: ReportContents) -> str:
    """Return the page, with its style, script and data inline."""
    style = (_FOLDER / "page.css").read_text()
    script = (_FOLDER / "page.js").read_text()
    return _TEMPLATES.get_template("page.html.jinja").render(
        contents=contents, style=style, script=script, style_hash=_policy_hash(style), script_hash=_policy_hash(script)
    )


def _policy_hash(source: str) -> str:
    """Return the hash by which a content security policy allows an inline style or script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _with_digest(html: bytes) -> bytes:
    """Add a line with the digest of all the others, by which the next report can tell that nobody edited this one."""
    return html.replace(_DOCTYPE, _DOCTYPE + f"<!-- sha256 {digest(html)} -->\n".encode(), 1)


def _is_replaceable(path: Path) -> bool:
    """Return whether a path is an empty file or an unedited report."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_DOCTYPE + b"<!-- sha256 "):
        html = path.read_bytes()
        return html == _with_digest(_DIGEST_LINE.sub(b"", html, count=1))
    # The reports of version 0.1.0 have no digest.
    is_old_report = head.startswith(_DOCTYPE + b"<html") and b"<title>swe-flywheel report</title>" in head
    return not head or is_old_report
