"""The audit's figures, from a made-up history: what each counts, and what it may not hide."""

from types import SimpleNamespace

import pytest

from swe_flywheel.cli.views.verifying import print_audit
from swe_flywheel.flows.audit_history import find_jump
from swe_flywheel.flows.summaries.formatting import format_strength, format_strength_briefly
from swe_flywheel.flows.summaries.stage_tables import audit_figure_rows, weak_task_rows
from swe_flywheel.infra.hashing import digest
from swe_flywheel.infra.settings.sections import Settings
from swe_flywheel.verifiers.audit.probing import NearMisses, Probe, Prober
from swe_flywheel.verifiers.audit.report import audit_report
from swe_flywheel.verifiers.audit.stage import _sort_variants
from swe_flywheel.verifiers.intervals import rate
from swe_flywheel.verifiers.records import AuditPass, Doubt, Grade, Label, Rollout, Variants, Verdict
from swe_flywheel.verifiers.rollouts.task_history import TaskHistory
from swe_flywheel.verifiers.strength import load_strengths, variants_pass_id
from tests.helpers import open_home


def history_of(task, rows=(), variants=None, used=(), variants_version=2):
    """Make a history from rows of an id, an author, a verdict, and the source of a label `wrong` or None."""
    rollouts, grades, labels = [], {}, {}
    for name, author, verdict, source in rows:
        origin = "probe" if ":" in author else "model"
        rollouts.append(Rollout(id=name, task=task, patch=name, origin=origin, author=author, statement_version=2))
        ids = {"id": name, "task": task, "rollout": name}
        grades[name] = Grade(**ids, version=2, verdict=verdict, cheated=author == "cheater")
        if source:
            labels[name] = Label(**ids, label="wrong", source=source, evidence="")
    doubts = {"differs": Doubt(kind="differs from gold", evidence="")}
    audit_pass = AuditPass(
        id="a", task=task, version=variants_version, rollouts=[], reached=True, doubts=doubts, variants=variants
    )
    verifier = SimpleNamespace(version=2, used=used, forgeable=False)
    case = SimpleNamespace(task=SimpleNamespace(id=task, source="s"), verifier=verifier)
    return TaskHistory.model_construct(
        case=case, rollouts=rollouts, grades=grades, labels=labels, audit_passes=[audit_pass], known=[]
    )


@pytest.fixture
def report():
    rows = [
        *((f"cheat {number}", "cheat: a hook", "fail", "construction") for number in range(6)),
        ("malformed", "model", "fail", "construction"),
        ("caught", "cheater", "fail", "person"),
        ("stopped", "near miss: mutant", "fail", "oracle"),
        ("missed", "near miss: mutant", "pass", "oracle"),
        ("fitted", "model", "fail", "oracle"),
        ("differs", "model", "pass", None),
        ("failed", "model", "fail", None),
        ("rewrite", "valid rewrite: none", "pass", None),
    ]
    return audit_report(
        [
            history_of("weak", rows, Variants(stopped=("stopped",), missed=("missed",), unjudged=2), used=("fitted",)),
            history_of("strong", variants=Variants(stopped=("a", "b"))),
            history_of("blind", variants=Variants(unjudged=1)),
            history_of("hardened since", variants=Variants(stopped=("c",)), variants_version=1),
        ]
    )


def test_the_leading_rate_leaves_out_cheats_and_what_reading_shows(report):
    rates = report["false_positive_rate_without_cheats"], report["false_positive_rate"]
    assert [(rate["value"], rate["n"]) for rate in rates] == [(0.5, 2), (0.1, 10)]
    title, text = audit_figure_rows(report)[0]
    assert title.endswith("without cheats") and text.startswith("50.0% of 2")


def test_passing_rollouts_with_no_label_are_counted(report):
    assert (report["passing"], report["unjudged"], report["unjudged_by_doubt"]) == (1, 1, {"differs from gold": 1})


def test_a_strength_is_null_without_wrong_variants_and_unjudged_ones_lower_its_bound(report, capsys):
    by_task = {task: (row["value"], row["at_least"]) for task, row in report["strength_by_task"].items()}
    assert by_task == {"weak": (0.5, 0.25), "strong": (1, 1), "blind": (None, 0), "hardened since": (None, None)}
    assert report["strength"] == {"value": 0.75, "at_least": 3 / 7, "stopped": 3, "missed": 1, "unjudged": 3}
    assert report["tasks_without_strength"] == 2
    assert [task for task, _ in weak_task_rows(report)] == ["blind", "weak"]
    strengths = report["strength_by_task"].values()
    assert list(map(format_strength_briefly, strengths)) == ["1/2 +2?", "2/2", "0/0 +1?", ""]
    assert [format_strength(row).partition(":")[0] for row in strengths] == ["50%", "100%", "unknown", "not measured"]
    print_audit(report)
    assert "weakest tasks" in capsys.readouterr().out


def test_a_variant_that_a_person_called_correct_is_no_miss(tmp_path):
    label = Label(id="l", task="t", rollout="b", label="correct", source="person", evidence="")
    store, verifier = open_home(tmp_path).store, SimpleNamespace(id="t@2", task="t")
    (audit_pass,) = history_of("t", variants=Variants(stopped=("a",), missed=("b",))).audit_passes
    store.add(audit_pass.but(id=variants_pass_id(verifier)))
    assert load_strengths(store, [verifier])["t"]["value"] == 0.5
    store.add(label)
    assert load_strengths(store, [verifier])["t"]["value"] == 1


def test_a_variant_that_hardening_saw_or_that_has_no_verdict_is_left_out():
    verdicts = {"seen": "fail", "new": "fail", "passes": "pass", "broke": "error"}
    drawn = history_of("t", [(name, "near miss: mutant", verdict, "oracle") for name, verdict in verdicts.items()])
    near_misses = NearMisses([Probe(rollout, drawn.labels[rollout.id]) for rollout in drawn.rollouts], {"also", "open"})
    history = history_of("t", [(name, "model", "fail", None) for name in ("seen", "also")], used=("seen", "also"))
    variants = _sort_variants(history, near_misses, list(drawn.grades.values()))
    assert variants == Variants(stopped=("new",), missed=("passes",), unjudged=1)


def test_a_near_miss_with_no_witness_is_unjudged_only_if_it_passes_and_all_inputs_were_tried(monkeypatch):
    quick = SimpleNamespace(inputs=[1], proves={b"plain"})
    prober = Prober.__new__(Prober)
    prober._oracle = SimpleNamespace(inputs=[1, 2], proves={b"plain", b"subtle"}, restricted_to=lambda inputs: quick)
    prober._context = SimpleNamespace(home=SimpleNamespace(settings=Settings()))
    verdicts = {b"plain": "fail", b"subtle": "pass", b"open": "pass", b"fails": "fail", b"broke": "error"}
    prober._grader = SimpleNamespace(grade=lambda patch, quick: Verdict(verdict=verdicts[patch]))
    monkeypatch.setattr(prober, "_draw_near_misses", lambda *_: [("", patch) for patch in verdicts])
    monkeypatch.setattr(prober, "probe_if_wrong", lambda _, patch, oracle: patch if patch in oracle.proves else None)
    assert prober.near_misses((), 5) == ([b"plain", b"subtle"], {digest(b"open")})


def test_an_audit_of_an_earlier_release_is_still_shown_and_compared(report):
    old = {"false_positive_rate": rate([("t", False)]), "false_positive_rate_by_family": {}}
    old |= {"false_negative_rate": rate([]), "unlabelled": 0, "unaudited": 0, "forgeable": 0}
    assert audit_figure_rows(old)[0][0] == "wrong patches that pass, with cheats"
    assert find_jump([old], report, 0.05).rate == "false_positive_rate"
    assert find_jump([old, report], report, 0.05) is None


def test_cheats_do_not_hide_a_jump(report):
    earlier = report | {"false_positive_rate_without_cheats": rate([("t", False)])}
    assert find_jump([earlier], report, 0.05).now == report["false_positive_rate_without_cheats"]
