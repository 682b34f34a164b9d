"""The gate that a set passes before it is published or trained on."""

import os
from collections import Counter, defaultdict
from typing import Any, get_args

from packaging.utils import canonicalize_name

from swe_flywheel.environments.sets.quotas import BALANCED_FROM, VARIED_CHANGES
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.settings.schema import KINDS, QualitySettings, Split
from swe_flywheel.infra.text import some

Row = dict[str, Any]
_TYPES = dict.fromkeys(("instance_id", "kind", "split", "problem_statement", "patch", "environment"), "str")
_TYPES |= {"verifier_version": "int", "FAIL_TO_PASS": "list", "PASS_TO_PASS": "list"}
# Lengths are checked as count columns, because the expectation on lengths lets an empty list through.
_COUNTED = ("FAIL_TO_PASS", "problem_statement", "patch")
"""With fewer kinds of change than this, a set was meant to be narrow."""


class GateFailed(FlywheelError):
    def __init__(self, message: str, rows: dict[str, list[str]] | None = None) -> None:
        """`rows` has the ids that break each rule."""
        super().__init__(message)
        self.rows = rows or {}


def check_quality(set_name: str, rows: list[Row], settings: QualitySettings) -> None:
    os.environ.update(NO_TELEMETRY)
    import great_expectations as gx
    import pandas

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("tasks").add_dataframe_asset("tasks")
    frame = pandas.DataFrame(_measured(rows))
    batch = asset.add_batch_definition_whole_dataframe("tasks").get_batch({"dataframe": frame})
    rules = _rules(gx.expectations, settings)
    for rule, expectation in rules.items():
        expectation.description = rule
    suite = gx.ExpectationSuite(name="tasks", expectations=list(rules.values()))
    broken = {
        result.expectation_config.description: [
            str(rows[index].get("instance_id")) for index in result.result.get("unexpected_index_list", ())
        ]
        for result in batch.validate(suite, result_format="COMPLETE").results
        if not result.success
    }
    if broken:
        told = "; ".join(f"{rule}: {some(ids)}" for rule, ids in broken.items())
        raise GateFailed(f"the set {set_name!r} failed the quality gate ({told})", broken)


def _measured(rows: list[Row]) -> list[Row]:
    """What a rule needs to know of the other rows becomes a column, so that a failure can name its own."""
    changes = Counter(row.get("change") for row in rows if row.get("kind") != "commit")
    is_judged = changes.total() >= BALANCED_FROM and len(changes) >= VARIED_CHANGES
    splits = defaultdict(set)
    for row in rows:
        for key in ("code", "fingerprint"):
            splits[row.get(key) or id(row)].add(row.get("split"))
    return [
        {column: row.get(column) for column in ("instance_id", "kind", "split", "license", "leaked_lines")}
        | {f"{column} type": type(row.get(column)).__name__ for column in _TYPES}
        | {f"{column} length": len(row.get(column) or ()) for column in _COUNTED}
        | {
            "repository": canonicalize_name(row.get("repository") or ""),
            "share": changes[row.get("change")] / changes.total() if is_judged else 0,
            "splits": max(len(splits[row.get(key) or id(row)]) for key in ("code", "fingerprint")),
        }
        for row in rows
    ]


def _rules(expect: Any, settings: QualitySettings) -> dict[str, Any]:
    within, between = expect.ExpectColumnValuesToBeInSet, expect.ExpectColumnValuesToBeBetween
    denied = [str(canonicalize_name(name.rstrip("/").rpartition("/")[2])) for name in settings.deny]
    return {
        **{f"{c} is no {name}": within(column=f"{c} type", value_set=[name]) for c, name in _TYPES.items()},
        **{f"empty {column}": between(column=f"{column} length", min_value=1) for column in _COUNTED},
        "repeated id": expect.ExpectColumnValuesToBeUnique(column="instance_id"),
        "unknown kind": within(column="kind", value_set=list(KINDS)),
        "unknown split": within(column="split", value_set=list(get_args(Split))),
        "statement leaks the fix": between(column="leaked_lines", max_value=0),
        "too many of one kind of change, see quality.max_share": between(column="share", max_value=settings.max_share),
        "code shared between splits": between(column="splits", max_value=1),
        "no licence, set `license` in [[sources]]": expect.ExpectColumnValuesToNotBeNull(column="license"),
        "a benchmark's repository, see quality.deny": expect.ExpectColumnValuesToNotBeInSet(
            column="repository", value_set=denied or ["/"]
        ),
    }
