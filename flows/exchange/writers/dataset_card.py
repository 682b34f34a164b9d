"""The card of an exported dataset."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from swe_flywheel.flows.exchange.packs import PACK
from swe_flywheel.infra.text import in_markdown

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


def card(set_name: str, rows: Sequence[dict[str, Any]]) -> str:
    splits = dict.fromkeys(row["split"] for row in rows)
    files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in splits]
    tables = (
        _table(rows, *columns)
        for columns in (("repository", "license"), ("split", "kind"), ("verifier_version", "forgeable"))
    )
    names = {"title": json.dumps(set_name), "title_text": in_markdown(set_name), "pack": PACK}
    return _CARD.format(files=json.dumps(files), count=len(rows), tables="\n\n".join(tables), **names)


def _table(rows: Sequence[dict[str, Any]], *columns: str) -> str:
    counts = Counter(
        tuple(in_markdown("unknown" if row[name] in (None, "") else str(row[name])) for name in columns) for row in rows
    )
    lines = [(*columns, "tasks"), ["---"] * (len(columns) + 1), *((*key, str(n)) for key, n in sorted(counts.items()))]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
