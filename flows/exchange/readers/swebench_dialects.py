"""Reading the rows of SWE-bench's relatives: SWE-PolyBench, Multi-SWE-bench and SWE-bench Pro."""

import json
from contextlib import suppress

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.flows.exchange.rows import Row

_PRO_SECTIONS = {"requirements": "Requirements", "interface": "New interfaces"}
"""The further fields of a statement in SWE-bench Pro, with the heading that each gets."""


def with_swebench_names(row: Row) -> Row:
    """Add SWE-bench's fields to a row that has them under other names. Those that it already has are kept."""
    fields = dict(row.fields)
    if "fix_patch" in fields:  # Multi-SWE-bench
        translated = {
            "patch": fields["fix_patch"],
            "base_commit": dig(fields, "base").get("sha"),
            "fail_to_pass": [*dig(fields, "f2p_tests"), *dig(fields, "n2p_tests")],
            "pass_to_pass": list(dig(fields, "p2p_tests")),
            "problem_statement": _join_issues(fields.get("resolved_issues")),
        }
        if "org" in fields and "/" not in str(fields.get("repo")):
            fields["repo"] = f"{fields['org']}/{fields.get('repo')}"
    else:  # SWE-PolyBench
        translated = {"fail_to_pass": fields.get("f2p"), "pass_to_pass": fields.get("p2p")}
    return row._replace(fields={name: value for name, value in translated.items() if value} | fields)


def _join_issues(issues: object) -> str:
    """Join the titles and bodies of a list of issues. Anything of another shape is skipped."""
    if not isinstance(issues, list):
        return ""
    texts = (f"{issue.get('title')}\n\n{issue.get('body') or ''}" for issue in issues if isinstance(issue, dict))
    return "\n\n".join(texts)


def read_statement(row: Row) -> str:
    """Return a row's whole statement.

    SWE-bench Pro, whose rows have `repo_language`, gives its agents three texts, and its tests rely on them all.
    """
    statement = _decode_if_json(row.text("problem_statement", required=False))
    if statement and "repo_language" in row.fields:
        for name, heading in _PRO_SECTIONS.items():
            text = row.fields.get(name)
            if isinstance(text, str) and text.strip():
                statement += f"\n\n{heading}:\n{_decode_if_json(text)}"
    return statement


def _decode_if_json(text: str) -> str:
    """Decode a text that is itself a JSON string, as some of SWE-bench Pro's are."""
    with suppress(ValueError):
        if text.startswith('"') and "\\n" in text:
            return str(json.loads(text))
    return text
