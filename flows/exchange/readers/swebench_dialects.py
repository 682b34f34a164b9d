"""The rows of SWE-bench's relatives, as SWE-bench would spell them. Pure."""

import json
from contextlib import suppress

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.flows.exchange.rows import Row
from swe_flywheel.verifiers.trajectories.parsing import listed

_MORE_OF_THE_STATEMENT = {"requirements": "Requirements", "interface": "New interfaces"}


def in_common_names(row: Row) -> Row:
    """SWE-PolyBench and Multi-SWE-bench have names of their own. A field under SWE-bench's name outranks them."""
    fields, found = row.fields, {"fail_to_pass": row.fields.get("f2p")}
    if "fix_patch" in fields:
        issues = (
            f"{issue.get('title')}\n\n{issue.get('body') or ''}" for issue in listed(fields.get("resolved_issues"))
        )
        found = {
            "patch": fields["fix_patch"],
            "base_commit": dig(fields, "base").get("sha"),
            "fail_to_pass": [test for name in ("f2p_tests", "n2p_tests") for test in dig(fields, name)],
            "problem_statement": "\n\n".join(issues),
        }
        if "org" in fields and "/" not in str(fields.get("repo")):
            fields = fields | {"repo": f"{fields['org']}/{fields.get('repo')}"}
    return row._replace(fields={name: value for name, value in found.items() if value} | fields)


def statement_of(row: Row) -> str:
    """SWE-bench Pro, known by `repo_language`, gives its agents three texts, and its tests rely on them all."""
    parts = [_unquoted(row.text("problem_statement", required=False))]
    for name, title in _MORE_OF_THE_STATEMENT.items() if parts[0] and "repo_language" in row.fields else ():
        if isinstance(text := row.fields.get(name), str) and text.strip():
            parts.append(f"{title}:\n{_unquoted(text)}")
    return "\n\n".join(parts)


def _unquoted(text: str) -> str:
    """Some of Pro's texts are JSON strings within the row's own."""
    with suppress(ValueError):
        if text.startswith('"') and "\\n" in text:
            return str(json.loads(text))
    return text
