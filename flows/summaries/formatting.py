"""Formats rates, counts and flags for people."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swe_flywheel.verifiers.intervals import Rate

TableRows = list[tuple[str, str]]
"""The rows of a table of two columns: what was measured, and the result."""


def format_rate(rate: Rate) -> str:
    """Format a rate as a percentage, with its count and its interval."""
    if rate["value"] is None:
        return "nothing to measure"
    return f"{rate['value']:.1%} of {rate['n']} (95% interval {rate['low']:.1%} to {rate['high']:.1%})"


def format_counts(counts: Mapping[Any, object]) -> str:
    """Format a mapping as `name: count; name: count`, or as `none`."""
    return "; ".join(f"{name}: {count}" for name, count in counts.items()) or "none"


def yes_or_no(flag: bool) -> str:
    """Format a flag as `yes` or `no`."""
    return "yes" if flag else "no"
