"""The format `datasets`: Parquet files by split and a card, as Hugging Face's library loads them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from swe_flywheel.environments.sets.publish import write_rows
from swe_flywheel.environments.sets.quality_gate import QualityGateFailed, check_quality
from swe_flywheel.flows.exchange.packs import PACK_NAME
from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, Written
from swe_flywheel.infra.text import escape_markdown
from swe_flywheel.verifiers.task_views import dataset_rows

_TABLE_COLUMNS = (("repository", "license"), ("split", "kind"), ("verifier_version", "forgeable"))
_CARD = """---
pretty_name: {title}
task_categories: [text-generation]
tags: [code, swe-flywheel]
configs:
- config_name: default
  data_files: {files}
---

# {title_text}

{count} software tasks, made by swe-flywheel. Each row has a statement, a gold patch and the ids of
its tests. The trees, locked dependencies and sealed checks are in `{pack}`, so grade with:

```sh
flywheel import THIS_FOLDER
flywheel grade --predictions predictions.jsonl
```

{tables}

The code keeps the licence of its repository. A `leaky` task shares its repository with another split, and a
`forgeable` one has no sealed value that tells the starting tree from gold, so do not train on it.
"""


def write(job: ExportJob) -> Written:
    """Write the dataset, and report the rules of the quality gate that it breaks.

    A set that fails the gate is written all the same, since this is also the way to move a set to another home.
    """
    rows = dataset_rows(job.home, job.cases)
    broken_rules = {}
    try:
        check_quality(job.set_name, rows, job.home.settings.quality)
    except QualityGateFailed as failure:
        broken_rules = failure.rows
    write_rows(rows, job.out)
    (job.out / "README.md").write_text(_card(job.set_name, rows), encoding="utf-8")
    return Written(job.cases, details={"gate": broken_rules})


def _card(set_name: str, rows: Sequence[Mapping[str, object]]) -> str:
    splits = dict.fromkeys(row["split"] for row in rows)
    return _CARD.format(
        title=json.dumps(set_name),
        title_text=escape_markdown(set_name),
        files=json.dumps([{"split": split, "path": f"data/{split}-*.parquet"} for split in splits]),
        count=len(rows),
        pack=PACK_NAME,
        tables="\n\n".join(_count_table(rows, columns) for columns in _TABLE_COLUMNS),
    )


def _count_table(rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> str:
    """Return a Markdown table of how many rows have each combination of values in these columns."""
    counts = Counter(tuple(_cell(row[column]) for column in columns) for row in rows)
    lines = [[*columns, "tasks"], ["---"] * (len(columns) + 1)]
    lines += [[*values, str(count)] for values, count in sorted(counts.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    return "unknown" if value in (None, "") else escape_markdown(str(value))


FORMAT = ExportFormat(write, is_folder=True)
