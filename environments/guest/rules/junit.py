"""Reading per-test results out of JUnit XML, and out of jest's JSON. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args
from xml.etree import ElementTree

Status = Literal["passed", "skipped", "failed"]
# Runners copy a test's output into the report as it is, though XML has no place for these.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#(x1b|27|x?0*[0-8]);", re.I)
_COLOURS = re.compile(r"(\x1b|&#x1b;|&#27;)\[[\d;]*m", re.I)
# Maven records each failed try of a test that it ran again. One that passed only then has failed.
_FAILURES = ("failure", "error", "flakyFailure", "flakyError", "rerunFailure", "rerunError")


class ReportedTest(NamedTuple):
    id: str
    status: Status
    message: str


def worst_results(files: Iterable[tuple[str, str]]) -> dict[str, ReportedTest]:
    """Of several results for one id, the worst stands. `files` are those of the guest program `command`."""
    cases = (case for module, data in files for case in read_results(data.encode("latin-1", "replace"), module))
    worst: dict[str, ReportedTest] = {}
    for case in cases:
        worst[case.id] = max(worst.get(case.id, case), case, key=lambda one: get_args(Status).index(one.status))
    return worst


def read_results(data: bytes, module: str = "") -> list[ReportedTest]:
    """None at all from a file that is not whole. `module` is the test file, where the caller knows it."""
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace").strip()
    try:
        if text.startswith("{"):
            return list(_jest_cases(text, module))
        if re.search(r"<!ENTITY", text.partition("<test")[0]):
            return []
        root = ElementTree.fromstring(re.sub(r"^<\?xml.*?\?>", "", _FORBIDDEN.sub("", _COLOURS.sub("", text))))
        return list(_xml_cases(root, module, []))
    except (ElementTree.ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _xml_cases(element: ElementTree.Element, module: str, suites: list[str]) -> Iterator[ReportedTest]:
    if element.tag != "testcase":
        inner = [*suites, element.get("name", "")] if element.tag == "testsuite" else suites
        yield from (case for child in element for case in _xml_cases(child, module, inner))
        return
    names = [*suites, element.get("classname", "")]
    if module:  # mocha's one suite says nothing.
        names = [module, *(name for name in names if name != "Mocha Tests")]
    bad = [child for child in element if child.tag in _FAILURES]
    skipped = element.find("skipped") is not None or element.get("status") in ("notrun", "disabled", "skipped")
    message = next((child.get("message") or child.text or "" for child in bad), "")
    test = "::".join([*dict.fromkeys(filter(None, names)), element.get("name", "")])
    yield ReportedTest(test, "failed" if bad else "skipped" if skipped else "passed", _without_stack(message))


def _jest_cases(text: str, only: str) -> Iterator[ReportedTest]:
    for file in json.loads(text)["testResults"]:
        module = only or re.sub("^/work/", "", file["name"])
        if not file["assertionResults"]:
            yield ReportedTest(f"{module}::{module}", "failed", _without_stack(file.get("message") or ""))
        for test in file["assertionResults"]:
            status: Status = test["status"] if test["status"] in ("passed", "failed") else "skipped"
            message = _without_stack("\n".join(test.get("failureMessages") or ()))
            yield ReportedTest("::".join([module, *test["ancestorTitles"], test["title"]]), status, message)


def _without_stack(message: str) -> str:
    return re.split(r"\n\s+at \S", _COLOURS.sub("", message).strip()[:1000])[0].strip()[:600]
