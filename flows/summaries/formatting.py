"""Rates and counts in words."""

from collections.abc import Mapping
from typing import Any

Report = Mapping[str, Any]


def told_rate(rate: Report) -> str:
    if rate["value"] is None:
        return "nothing to measure"
    return f"{rate['value']:.1%} of {rate['n']} (95% interval {rate['low']:.1%} to {rate['high']:.1%})"


def told_counts(counts: Mapping[str, object]) -> str:
    return "; ".join(f"{name}: {count}" for name, count in counts.items()) or "none"
