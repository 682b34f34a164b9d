"""Reading per-test results out of JUnit XML, and out of jest's JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args
from xml.etree import ElementTree

from .ids import SEPARATOR

Status = Literal["passed", "skipped", "failed"]
"""From best to worst."""
# Runners copy a test's output into the report as it is, though XML has no place for these.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#(x1b|27|x?0*[0-8]);", re.I)
_COLOURS = re.compile(r"(\x1b|&#x1b;|&#27;)\[[\d;]*m", re.I)
# Maven records each failed try of a test that it ran again. One that passed only then has failed.
_FAILURES = ("failure", "error", "flakyFailure", "flakyError", "rerunFailure", "rerunError")


class ReportedTest(NamedTuple):
    """One test's entry in a result file."""

    id: str
    status: Status
    message: str


def worst_results(files: Iterable[tuple[str, str]]) -> dict[str, ReportedTest]:
    """Read the `files` of a `CommandReply`, and return each test's worst result, by its id."""
    severity = get_args(Status).index
    worst: dict[str, ReportedTest] = {}
    for module, data in files:
        for case in read_results(data.encode("latin-1", "replace"), module):
            if case.id not in worst or severity(case.status) > severity(worst[case.id].status):
                worst[case.id] = case
    return worst


def read_results(data: bytes, module: str = "") -> list[ReportedTest]:
    """Parse one result file. A truncated or malformed one gives no results. `module` is its test file, if known."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    text = data.decode(encoding, "replace").strip()
    try:
        if text.startswith("{"):
            return list(_jest_cases(text, module))
        if "<!ENTITY" in text.partition("<test")[0]:  # Expanding entities could exhaust the host's memory.
            return []
        text = _FORBIDDEN.sub("", _COLOURS.sub("", text))
        root = ElementTree.fromstring(re.sub(r"^<\?xml.*?\?>", "", text))
        return list(_xml_cases(root, module, []))
    except (ElementTree.ParseError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _xml_cases(element: ElementTree.Element, module: str, suites: list[str]) -> Iterator[ReportedTest]:
    """Yield the test cases in or under an element. `suites` are the names of the suites around it."""
    if element.tag != "testcase":
        inner = [*suites, element.get("name", "")] if element.tag == "testsuite" else suites
        yield from (case for child in element for case in _xml_cases(child, module, inner))
        return
    names = [*suites, element.get("classname", "")]
    if module:  # mocha's one suite says nothing.
        names = [module, *(name for name in names if name != "Mocha Tests")]
    test = SEPARATOR.join([*dict.fromkeys(filter(None, names)), element.get("name", "")])
    failures = [child for child in element if child.tag in _FAILURES]
    if failures:
        yield ReportedTest(test, "failed", _without_stack(failures[0].get("message") or failures[0].text or ""))
    elif element.find("skipped") is not None or element.get("status") in ("notrun", "disabled", "skipped"):
        yield ReportedTest(test, "skipped", "")
    else:
        yield ReportedTest(test, "passed", "")


def _jest_cases(text: str, known_module: str) -> Iterator[ReportedTest]:
    """Yield the tests in jest's JSON. A file without any, which did not load, gives one failure under its own name."""
    for file in json.loads(text)["testResults"]:
        module = known_module or re.sub("^/work/", "", file["name"])
        if not file["assertionResults"]:
            yield ReportedTest(SEPARATOR.join([module, module]), "failed", _without_stack(file.get("message") or ""))
        for test in file["assertionResults"]:
            status: Status = test["status"] if test["status"] in ("passed", "failed") else "skipped"
            message = _without_stack("\n".join(test.get("failureMessages") or ()))
            yield ReportedTest(SEPARATOR.join([module, *test["ancestorTitles"], test["title"]]), status, message)


def _without_stack(message: str) -> str:
    """Shorten a failure's message, and remove its colours and its JavaScript or Java stack trace."""
    return re.split(r"\n\s+at \S", _COLOURS.sub("", message).strip()[:1000])[0].strip()[:600]
