"""Formats rates, strengths, counts and flags for people."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swe_flywheel.verifiers.intervals import Rate
    from swe_flywheel.verifiers.strength import Strength

TableRows = list[tuple[str, str]]
"""The rows of a table of two columns: what was measured, and the result."""


def format_rate(rate: Rate) -> str:
    """Format a rate as a percentage, with its count and its interval."""
    if rate["value"] is None:
        return "nothing to measure"
    return f"{rate['value']:.1%} of {rate['n']} (95% interval {rate['low']:.1%} to {rate['high']:.1%})"


def format_strength(strength: Strength) -> str:
    """Format a strength in a sentence, with its counts and what the unjudged variants could make of it."""
    if strength["at_least"] is None:
        return "not measured"
    wrong, unjudged = strength["stopped"] + strength["missed"], strength["unjudged"]
    if strength["value"] is None:
        return f"unknown: no variant was proved wrong, and {unjudged} pass unjudged"
    stops = f"{strength['value']:.0%}: {strength['stopped']} of {wrong} wrong variants stopped"
    return f"{stops}; {unjudged} more pass unjudged, so at least {strength['at_least']:.0%}" if unjudged else stops


def format_strength_briefly(strength: Strength) -> str:
    """Format a strength for a narrow column, as `3/4 +1?`: stopped, wrong and unjudged. Empty with no variants."""
    if strength["at_least"] is None:
        return ""
    unjudged = f" +{strength['unjudged']}?" if strength["unjudged"] else ""
    return f"{strength['stopped']}/{strength['stopped'] + strength['missed']}{unjudged}"


def format_counts(counts: Mapping[Any, object]) -> str:
    """Format a mapping as `name: count; name: count`, or as `none`."""
    return "; ".join(f"{name}: {count}" for name, count in counts.items()) or "none"


def yes_or_no(flag: bool) -> str:
    """Format a flag as `yes` or `no`."""
    return "yes" if flag else "no"
