"""The gate that a set passes before it is published or trained on."""

import os
from typing import Any, get_args

from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.settings import KINDS, Split
from swe_flywheel.infra.text import some

Row = dict[str, Any]
_REQUIRED = ("instance_id", "kind", "split", "problem_statement", "patch", "environment", "verifier_version")
# Lengths are checked as count columns, because the expectation on lengths lets an empty list through.
_COUNTED = ("FAIL_TO_PASS", "problem_statement", "patch")


class GateFailed(FlywheelError):
    pass


def check_quality(set_name: str, rows: list[Row]) -> None:
    os.environ.update(NO_TELEMETRY)
    import great_expectations as gx
    import pandas

    frame = pandas.DataFrame(
        {column: row.get(column) for column in (*_REQUIRED, "leaked_lines")}
        | {f"{column} length": len(row.get(column) or ()) for column in _COUNTED}
        for row in rows
    )
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("tasks").add_dataframe_asset("tasks")
    batch = asset.add_batch_definition_whole_dataframe("tasks").get_batch({"dataframe": frame})
    rules = _rules(gx.expectations)
    for rule, expectation in rules.items():
        expectation.description = rule
    suite = gx.ExpectationSuite(name="tasks", expectations=list(rules.values()))
    broken = [
        f"{result.expectation_config.description}: "
        + some(str(rows[index].get("instance_id")) for index in result.result.get("unexpected_index_list", ()))
        for result in batch.validate(suite, result_format="COMPLETE").results
        if not result.success
    ]
    if broken:
        raise GateFailed(f"the set {set_name!r} failed the quality gate ({'; '.join(broken)})")


def _rules(expect: Any) -> dict[str, Any]:
    return {
        **{f"no {column}": expect.ExpectColumnValuesToNotBeNull(column=column) for column in _REQUIRED},
        **{f"empty {c}": expect.ExpectColumnValuesToBeBetween(column=f"{c} length", min_value=1) for c in _COUNTED},
        "repeated id": expect.ExpectColumnValuesToBeUnique(column="instance_id"),
        "unknown kind": expect.ExpectColumnValuesToBeInSet(column="kind", value_set=list(KINDS)),
        "unknown split": expect.ExpectColumnValuesToBeInSet(column="split", value_set=list(get_args(Split))),
        "statement leaks the fix": expect.ExpectColumnValuesToBeBetween(column="leaked_lines", max_value=0),
    }
