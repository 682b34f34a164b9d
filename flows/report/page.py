"""Putting the page together. Its policy lets only our own script run, and lets nothing load."""

import base64
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from swe_flywheel.flows.report.contents import contents
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.home import Home, write_whole

_HEAD_BYTES, _DOCTYPE = 1024, b"<!doctype html>\n"
_DIGEST = re.compile(rb"<!-- sha256 (\w+) -->\n")
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src '{style_hash}'; \
script-src '{script_hash}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>swe-flywheel report</title>
<style>{style}</style>
</head>
<body>
<nav></nav>
<main><noscript>This report needs JavaScript.</noscript></main>
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def page(data: dict[str, Any]) -> str:
    own = {
        name: Path(__file__).with_name(f"page.{suffix}").read_text()
        for name, suffix in (("style", "css"), ("script", "js"))
    }
    hashes = {
        f"{name}_hash": "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for name, text in own.items()
    }
    return _PAGE.format(data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"), **own, **hashes)


def _with_digest(html: bytes) -> bytes:
    """Add a line with the digest of all the others, by which the next report can tell that nobody edited this one."""
    return html.replace(_DOCTYPE, _DOCTYPE + f"<!-- sha256 {digest(html)} -->\n".encode(), 1)


def _is_replaceable(path: Path) -> bool:
    """Whether it is an empty file or an unchanged report. Those of version 0.1.0 have no digest."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_DOCTYPE + b"<!-- sha256 "):
        return (whole := path.read_bytes()) == _with_digest(_DIGEST.sub(b"", whole, count=1))
    return not head or (head.startswith(_DOCTYPE + b"<html") and b"<title>swe-flywheel report</title>" in head)


def write_report(home: Home, set_name: str, out: Path) -> dict[str, Any]:
    if out.is_dir():
        raise InputError(f"{out} is a folder; give --out the name of a file")
    if out.exists() and not _is_replaceable(out):
        raise InputError(
            f"{out} is not a report, or was edited, so it stays; move or delete it, or choose another --out"
        )
    data = contents(home, set_name)
    try:
        write_whole(out.resolve(), _with_digest(page(data).encode()))
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None
    counts = {name: len(data[name]) for name in ("tasks", "findings", "iterations")}
    return {"path": str(out), **counts, "findings_left_out": data["findings_left_out"]}
