"""The manual is true: its links lead somewhere, its settings load, its commands parse, and the README's run."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from swe_flywheel.cli.main import app
from swe_flywheel.infra.settings.loading import load_settings
from tests.helpers import flywheel
from tests.repositories import arithmetic, git

ROOT = Path(__file__).parents[1]
DOCUMENTS = pytest.mark.parametrize(
    "document", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda document: document.name
)


def blocks(document, kinds):
    return re.findall(rf"^```(?:{kinds})\n(.*?)^```", document.read_text(), re.S | re.M)


def commands(document):
    text = "".join(blocks(document, "sh|console")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^|^\$ |&& )flywheel ([^|>&\n]*)", text)]


@DOCUMENTS
def test_links_settings_and_commands(document, tmp_path):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", document.read_text()):
        target = document.parent / path if path else document
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
    for block in blocks(document, "toml"):
        (tmp_path / "a.toml").write_text(block)
        assert load_settings(tmp_path / "a.toml").model_fields_set
    for words in commands(document):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("flywheel", words)


@DOCUMENTS
def test_the_source_files_that_it_names_exist(document):
    tracked = [f"/{path}" for path in git(ROOT, "ls-files").decode().splitlines()]
    ours = r"infra|environments|verifiers|trainer|flows|api|cli|benchmarks|grading|screening|rollouts|tests/[a-z]+"
    named = re.findall(rf"`(?:python )?((?:{ours})/[\w/]+\.py)", document.read_text())
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in tracked)] == []


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path, on_server):
    """Those that serve or train take minutes, and have tests of their own."""
    words, ran = {"path/to/repository": arithmetic(tmp_path / "sums", 2)}, {}
    (tmp_path / "flywheel.toml").write_text('mining.kinds = ["mutation"]\naudit = {inputs = 16, near_misses = 1}')
    for command in (line for line in commands(ROOT / "README.md") if line[0] not in ("grader", "run", "serve")):
        ran[command[0]] = flywheel(*(words.get(word, word) for word in command), cwd=tmp_path)[0]
        if command[0] == "mine":
            words["TASK"] = ran["mine"]["tasks"][0]
            (tmp_path / "fix.diff").write_text(flywheel("tasks", "show", words["TASK"], cwd=tmp_path)[0]["gold_patch"])
    assert (
        ran["grade"]["verdict"] == "pass" and ran["report"]["tasks"] == len(ran["tasks"]) > 0 < ran["export"]["tasks"]
    )
