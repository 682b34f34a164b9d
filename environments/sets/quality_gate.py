"""The quality gate: a Great Expectations suite that a set passes before it is published or trained on."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

from packaging.utils import canonicalize_name

from swe_flywheel.environments.sets.benchmarks import denied_names
from swe_flywheel.environments.sets.deferred_imports import deferring
from swe_flywheel.environments.sets.quotas import FEWEST_BALANCED_CHANGES, FEWEST_BALANCED_TASKS
from swe_flywheel.infra.errors import FlywheelError
from swe_flywheel.infra.prefect_server import NO_TELEMETRY
from swe_flywheel.infra.settings.sections import KINDS, QualitySettings, Split
from swe_flywheel.infra.text import join_first_few

if TYPE_CHECKING:
    import pandas
    from great_expectations.expectations import Expectation

TaskRows = Sequence[Mapping[str, Any]]
"""A set's tasks as the rows of a dataset. Their fields are not typed here, since checking them is the gate's job."""
_COLUMN_TYPES = {
    "instance_id": "str",
    "kind": "str",
    "split": "str",
    "problem_statement": "str",
    "patch": "str",
    "environment": "str",
    "verifier_version": "int",
    "FAIL_TO_PASS": "list",
    "PASS_TO_PASS": "list",
}
_UNUSED_BY_THE_GATE = ("altair", "scipy.stats")
"""Great Expectations imports these for charts and statistical tests, which takes a third of its start."""
_NON_EMPTY_COLUMNS = ("FAIL_TO_PASS", "problem_statement", "patch")


class QualityGateFailed(FlywheelError):
    """A set broke some rules of the quality gate. `rows` has the ids of the tasks that break each rule."""

    def __init__(self, message: str, rows: dict[str, list[str]] | None = None) -> None:
        super().__init__(message)
        self.rows = rows or {}


def check_quality(set_name: str, rows: TaskRows, settings: QualitySettings) -> None:
    """Check a set's rows against every rule of the gate, and raise if any is broken."""
    os.environ.update(NO_TELEMETRY)
    with deferring(_UNUSED_BY_THE_GATE):
        import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("tasks").add_dataframe_asset("tasks")
    batch = asset.add_batch_definition_whole_dataframe("tasks").get_batch({"dataframe": _measure(rows)})
    rules = _rules(settings)
    for rule, expectation in rules.items():
        expectation.description = rule
    suite = gx.ExpectationSuite(name="tasks", expectations=list(rules.values()))
    broken = {}
    for result in batch.validate(suite, result_format="COMPLETE").results:
        if not result.success:
            indices = result.result.get("unexpected_index_list", ())
            broken[result.expectation_config.description] = [str(rows[index].get("instance_id")) for index in indices]
    if broken:
        details = "; ".join(f"{rule}: {join_first_few(ids)}" for rule, ids in broken.items())
        raise QualityGateFailed(f"the set {set_name!r} failed the quality gate ({details})", broken)


def _measure(rows: TaskRows) -> "pandas.DataFrame":
    """Make the table that the rules are checked on, with one row for each task.

    What a rule needs to know about the other tasks becomes a column too, so that a failure can name its tasks.
    """
    import pandas

    measured = []
    for row, share, split_count in zip(rows, _change_shares(rows), _split_counts(rows), strict=True):
        columns = {column: row.get(column) for column in ("instance_id", "kind", "split", "license", "leaked_lines")}
        columns |= {f"{column} type": type(row.get(column)).__name__ for column in _COLUMN_TYPES}
        # The library's own expectation on lengths lets an empty list through.
        columns |= {f"{column} length": len(row.get(column) or ()) for column in _NON_EMPTY_COLUMNS}
        columns["repository"] = canonicalize_name(row.get("repository") or "")
        measured.append(columns | {"share": share, "splits": split_count})
    return pandas.DataFrame(measured)


def _change_shares(rows: TaskRows) -> list[float]:
    """Give each row the share of the synthetic tasks that have its kind of change.

    All shares are 0 in a set that is too small to judge, or has so few kinds of change that it was meant to be narrow.
    """
    changes = Counter(row.get("change") for row in rows if row.get("kind") != "commit")
    total = changes.total()
    if total < FEWEST_BALANCED_TASKS or len(changes) < FEWEST_BALANCED_CHANGES:
        return [0] * len(rows)
    return [changes[row.get("change")] / total for row in rows]


def _split_counts(rows: TaskRows) -> list[int]:
    """Give each row the number of splits that hold its function's code, or its change if that is more."""
    hashes_of_rows = [list(filter(None, (row.get("code"), row.get("fingerprint")))) for row in rows]
    splits = defaultdict(set)
    for row, hashes in zip(rows, hashes_of_rows, strict=True):
        for key in hashes:
            splits[key].add(row.get("split"))
    return [max((len(splits[key]) for key in hashes), default=1) for hashes in hashes_of_rows]


def _rules(settings: QualitySettings) -> dict[str, "Expectation"]:
    """Return the gate's expectations, each under the words that report its failure."""
    from great_expectations import expectations

    among = expectations.ExpectColumnValuesToBeInSet
    between = expectations.ExpectColumnValuesToBeBetween
    denied = sorted(denied_names(settings))
    return {
        **{
            f"{column} is no {type_name}": among(column=f"{column} type", value_set=[type_name])
            for column, type_name in _COLUMN_TYPES.items()
        },
        **{f"empty {column}": between(column=f"{column} length", min_value=1) for column in _NON_EMPTY_COLUMNS},
        "repeated id": expectations.ExpectColumnValuesToBeUnique(column="instance_id"),
        "unknown kind": among(column="kind", value_set=list(KINDS)),
        "unknown split": among(column="split", value_set=list(get_args(Split))),
        "statement leaks the fix": between(column="leaked_lines", max_value=0),
        "too many of one kind of change, see quality.max_share": between(column="share", max_value=settings.max_share),
        "code shared between splits": between(column="splits", max_value=1),
        "no licence, set `license` in [[sources]]": expectations.ExpectColumnValuesToNotBeNull(column="license"),
        "a benchmark's repository, see quality.deny": expectations.ExpectColumnValuesToNotBeInSet(
            column="repository", value_set=denied or ["/"]
        ),
    }
