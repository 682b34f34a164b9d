"""Every rejection says what to try."""

import re
from pathlib import Path

from swe_flywheel.environments.candidates import rejections, tally
from swe_flywheel.environments.candidates.rejections import RejectionReason, advice_for
from swe_flywheel.environments.records import Candidate, Rejected
from swe_flywheel.infra.settings.sections import Recipe, Settings

CANDIDATE = Candidate(source="s", kind="mutation", snapshot="", delta="", change="", focus="a.py::f", fingerprint="")


def test_no_reason_lacks_advice():
    assert list(advice_for(RejectionReason)) == list(RejectionReason)


def test_no_reason_that_import_spells_out_lacks_advice():
    exchange = Path(rejections.__file__).parents[2] / "flows/exchange"
    code = "".join(path.read_text() for path in exchange.rglob("*.py"))
    assert set(re.findall(r'Rejected\(\s*"([^"]+)"', code)) <= set(RejectionReason)


def test_advice_names_only_settings_that_exist():
    sections = dict(Settings()) | {"recipe": Recipe()}
    named = re.findall(r"\b(mining|recipe|sandbox)\.(\w+)", " ".join(advice_for(RejectionReason).values()))
    assert named and all(hasattr(sections[section], key) for section, key in named)


def test_a_flood_of_rejections_is_counted_and_a_new_reason_is_still_printed(monkeypatch):
    lines = []
    monkeypatch.setattr(tally, "say", lines.append)
    counter = tally.Tally("shop")
    for reason in [RejectionReason.NO_TEST_FAILS] * 500 + [RejectionReason.FIX_TOO_LARGE]:
        counter.rejected(CANDIDATE, Rejected(reason), None)
    assert len(lines) < 100 and lines[-1].endswith("What to try: raise mining.max_fix_lines")
    assert counter.summary() == "501 rejected (500: no test fails without the fix)"
