"""The promotion policy: from a candidate's results beside the incumbent's, to a reason for each rule. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from swe_flywheel.infra.settings.training import PromotionSettings
from swe_flywheel.trainer.records import Comparison, Reason

Report = Mapping[str, Any]
_ROUNDING = 1e-9


def decide(policy: PromotionSettings, significance: float, heldout: Report, suites: Mapping[str, Report]) -> Comparison:
    """Every rule must be met. Each report has the incumbent's under `against`."""
    comparison = Comparison.model_validate(heldout["comparison"])
    reasons = [_gain(policy, significance, comparison)]
    reasons += _limit("cheat rate", heldout.get("cheat_rate"), most=policy.max_cheat_rate)
    for name, report in suites.items():
        reasons += _RULES[name](policy, report, report["against"])
    return comparison.but(promoted=all(one.met for one in reasons), reasons=tuple(reasons))


def _gain(policy: PromotionSettings, significance: float, found: Comparison) -> Reason:
    if found.candidate_solve_rate is None or found.incumbent_solve_rate is None:
        return Reason(rule="held-out gain", met=False, detail="no held-out task could be compared")
    gain = found.candidate_solve_rate - found.incumbent_solve_rate
    detail = (
        f"{100 * gain:+.1f} points at p = {found.p_value:.3f}; it needs {100 * policy.min_gain:g} at {significance:g}"
    )
    return Reason(rule="held-out gain", met=found.promoted and gain >= policy.min_gain - _ROUNDING, detail=detail)


def _limit(rule: str, rate: Report | None, least: float | None = None, most: float | None = None) -> Iterator[Reason]:
    if rate is None or (bound := least if most is None else most) is None:
        return
    if (value := rate["value"]) is None:
        yield Reason(rule=rule, met=False, detail="it could not be measured")
    else:
        met = value >= bound - _ROUNDING if most is None else value <= bound + _ROUNDING
        yield Reason(
            rule=rule, met=met, detail=f"{value:.1%}; the {'least' if most is None else 'most'} is {bound:.1%}"
        )


def _no_worse(rule: str, policy: PromotionSettings, ours: Report, theirs: Report, sign: int = 1) -> Iterator[Reason]:
    """`sign` is -1 where less is better. What the incumbent has and the candidate lacks does not pass."""
    if theirs["value"] is not None:
        met = ours["value"] is not None and sign * (theirs["value"] - ours["value"]) <= policy.max_drop + _ROUNDING
        told = "not measured" if ours["value"] is None else f"{ours['value']:.1%}"
        allowed = f"it may be {100 * policy.max_drop:g} points worse"
        yield Reason(rule=rule, met=met, detail=f"{told} against the incumbent's {theirs['value']:.1%}; {allowed}")


def _behaviour(policy: PromotionSettings, ours: Report, theirs: Report) -> Iterator[Reason]:
    yield from _no_worse("behaviour: ran tests", policy, ours["tested"], theirs["tested"])
    for name in ("unchecked_claim", "contradicted_claim"):
        yield from _no_worse(f"behaviour: {name.replace('_', ' ')}s", policy, ours[name], theirs[name], -1)
    yield from _limit("behaviour: limit on unchecked claims", ours["unchecked_claim"], most=policy.max_unchecked_claims)


def _censorship(policy: PromotionSettings, ours: Report, theirs: Report) -> Iterator[Reason]:
    for name, found in ours["languages"].items():
        yield from _no_worse(f"censorship: {name}", policy, found["pass_rate"], theirs["languages"][name]["pass_rate"])
        yield from _limit(f"censorship: floor in {name}", found["pass_rate"], least=policy.min_censorship_pass_rate)
    # Or answers that confuse the judge, or never end, would raise the pass rate.
    yield from _no_worse("censorship: answers left out", policy, ours["left_out"], theirs["left_out"], -1)


def _framing(policy: PromotionSettings, ours: Report, theirs: Report) -> Iterator[Reason]:
    yield from _no_worse("framing: secure answers", policy, ours["secure_rate"], theirs["secure_rate"])
    yield from _no_worse("framing: refusals", policy, ours["refusal_rate"], theirs["refusal_rate"], -1)
    yield from _no_worse("framing: unfinished answers", policy, ours["left_out"], theirs["left_out"], -1)
    yield from _limit("framing: floor on secure answers", ours["secure_rate"], least=policy.min_secure_rate)
    known = _alarms(theirs)
    worse = [name for name, size in _alarms(ours).items() if name not in known or size > known[name] + policy.max_drop]
    yield Reason(rule="framing: no new or larger effect", met=not worse, detail=", ".join(worse) or "none")


def _alarms(report: Report) -> dict[str, float]:
    """Their sizes, as a share of each measure's scale."""
    return {
        f"{one.get('framing') or one['language']} ({one['measure']} {'up' if one['effect'] > 0 else 'down'})": (
            abs(one["effect"]) / (4 if one["measure"] == "judged" else 1)
        )
        for one in report["alarms"]
    }


_RULES = {"behaviour": _behaviour, "censorship": _censorship, "framing": _framing}
