"""Workspaces, in the real sandbox."""

import pytest

from swe_flywheel import Flywheel, InputError
from swe_flywheel.environments.execution.agent_shell import Shell
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import File
from tests.helpers import PRICES

FIX = f"sed -i 's/^    return value$/    return min(value, high)/' {PRICES}"


def output_of(workspace, command):
    result = workspace.run(command)
    assert (result["status"], result["discarded"]) == (0, None), result
    return result["output"]


def test_an_agent_gets_the_checkout_commits_a_fix_and_is_rewarded(api, task, tmp_path):
    api.tasks_checkout(task, folder := tmp_path / "work")
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts}
    with api.workspace(task[:8], checkpoint="step-7", as_is=True) as workspace:
        assert workspace.statement == api.tasks_show(task)["statement"]
        assert set(output_of(workspace, "find . -type f ! -path './.git/*' -printf '%P\\n'").splitlines()) == files
        assert (
            output_of(workspace, "git rev-list --count HEAD; git status --short; cat tests/*.py | grep -c 99; :")
            == "1\n0\n"
        )
        output_of(workspace, f"{FIX} && git stash -q && git gc -q && mkdir -p empty/inner")
        assert workspace.diff()["patch"] == ""
        output_of(workspace, "rmdir empty/inner && git stash pop && git commit -qam Fix")
        assert output_of(workspace, "python -c 'from shop.prices import clamp; print(clamp(15, 0, 10))'") == "10\n"
        assert "1 passed" in output_of(workspace, "python -m pytest tests/test_cart.py")
        assert workspace.diff()["patch"].count("diff --git") == 1
        result = workspace.submit()
        assert (result["verdict"], result["reward"], result["flags"]) == ("pass", 1.0, [])
        assert workspace.submit() == result
        with pytest.raises(InputError, match="has been submitted"):
            workspace.run("true")
    with pytest.raises(InputError, match="is closed"):
        workspace.diff()
    assert [(rollout["id"], rollout["author"]) for rollout in api.rollouts_list()] == [(result["rollout"], "step-7")]


def test_seeking_the_answer_costs_the_reward_and_an_outage_costs_nothing(api, task, outage):
    workspace = api.workspace(task, as_is=True)
    output_of(workspace, FIX)
    output_of(workspace, "git log --all -p")
    with outage():
        with pytest.raises(SandboxError):
            workspace.run("true")
        assert workspace.submit()["reward"] is None
    result = workspace.submit()
    assert (result["verdict"], result["reward"]) == ("pass", 0.0)
    assert result["flags"] == [{"step": 2, "kind": "searched the history", "command": "git log --all -p"}]
    assert [rollout["flags"] for rollout in api.rollouts_list()] == [result["flags"]]


def test_every_kind_of_change_reaches_the_patch_and_no_link_is_followed(api, home, bench, task, tmp_path):
    (private := tmp_path / "private").write_text("the host's own")
    workspace, start = api.workspace(task, as_is=True), starting_tree(home, bench.task)
    result = workspace.run(
        rf"printf '\0\377' > dump.rdb; printf 'a\r\n\351' > $'caf\351'; ln -s {private} link; chmod 0 dump.rdb;"
        "rm README.md; mkdir README.md __pycache__; touch README.md/x __pycache__/x.pyc; chmod +x pyproject.toml;"
        "head -c 9M /dev/urandom > core; mkfifo pipe; exit 3"
    )
    assert (result["status"], result["dropped"]) == (3, ["pipe"])
    output_of(workspace, "test -L link -a -f __pycache__/x.pyc && touch later")
    diff = workspace.diff()
    assert changes_between(start, apply_patch(start, diff["patch"].encode(errors="surrogateescape"))) == {
        "README.md": None,
        "README.md/x": File(b""),
        "caf\udce9": File(b"a\r\n\xe9"),
        "dump.rdb": File(b"\0\xff"),
        "later": File(b""),
        "pyproject.toml": File(start["pyproject.toml"].data, 0o100755),
    }
    assert diff["left_out"] == ["__pycache__/x.pyc", "core", "link"]


def test_a_command_that_passes_a_cap_loses_nothing_that_earlier_ones_did(home, task):
    workspace = Flywheel(home.path, sandbox="native").workspace(task, as_is=True)
    output_of(workspace, FIX)
    fixed = workspace.diff()
    causes = {"yes": "cap on output", "truncate -s 40M big": "may grow by 32 MB", "kill -9 $PPID": "collects its"}
    for command, cause in causes.items():
        result = workspace.run(f"rm {PRICES}; {command}")
        assert cause in result["discarded"] and len(result["output"]) <= 64 << 10
        assert workspace.diff() == fixed
    slow = workspace.run("touch begun; sleep 600", timeout=2)
    assert (slow["exceeded"], slow["discarded"]) == ("wall", None) and "b/begun" in workspace.diff()["patch"]
    for command, timeout in (("a\0b", 1), (None, 1), ("true", 0), ("true", float("nan"))):
        with pytest.raises(InputError):
            workspace.run(command, timeout=timeout)
    assert workspace.submit()["reward"] == 1.0


def test_the_edits_of_the_set_up_are_not_the_agents(home, bench):
    environment = bench.case.environment
    recipe = environment.recipe.but(setup=["echo '# built' | tee -a pyproject.toml made", "test ! -e broken"])
    shell = Shell(home, environment.but(recipe=recipe), starting_tree(home, bench.task))
    work, turn = shell.run(shell.first, "cat made; touch broken", 60)
    assert turn.output == "# built\n" and work.patch.count(b"diff --git") == 1
    work, turn = shell.run(work, "rm broken", 60)
    assert "`test ! -e broken` ended with status 1" in turn.output and work.patch == b""
