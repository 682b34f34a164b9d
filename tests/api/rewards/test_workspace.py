"""Workspaces, in the real sandbox."""

import pytest

from swe_flywheel import InputError
from swe_flywheel.api.rewards.workspace import Workspace
from swe_flywheel.environments.execution.agent_shell import Shell
from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.infra.sandbox.protocol import File
from swe_flywheel.infra.settings.sections import Service
from tests.helpers import PRICES, open_home

FIX = f"sed -i 's/^    return value$/    return min(value, high)/' {PRICES}"
GET = """
import os, urllib.request
print(urllib.request.urlopen(f"http://127.0.0.1:{os.environ['PORT']}/page").read().decode(), end="")
"""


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
            api.workspace(task, as_is=True)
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
    assert result["status"] == 3
    output_of(workspace, f"test -L link -a -p pipe -a -f __pycache__/x.pyc && touch later {PRICES} && git init inner")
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


def test_a_name_that_git_refuses_is_no_error_of_ours(api, task):
    workspace = api.workspace(task, as_is=True)
    output_of(workspace, "ln -s README.md .gitmodules; mkdir .GIT git~1; touch .GIT/a git~1/b")
    assert ".GIT/a" in workspace.diff()["left_out"] and workspace.submit()["reward"] == 0.0


def test_a_server_in_the_background_answers_later_commands(api, task):
    with api.workspace(task, as_is=True) as workspace:
        workspace.write("/tmp/site/page", "served\n")
        output_of(workspace, "cd /tmp/site; export PORT=8123; python -m http.server $PORT >/dev/null 2>&1 &")
        workspace.write("/tmp/site/get.py", GET)
        assert output_of(workspace, "until python get.py 2>/dev/null; do sleep 0.1; done") == "served\n"
        output_of(workspace, "kill %1; wait; ! python get.py")
        assert workspace.run("exit")["discarded"] is None
        assert "no longer lists" in workspace.run("sleep 600 & exit")["discarded"]
        workspace.write(PRICES, workspace.read(PRICES).replace("    return value\n", "    return min(value, high)\n"))
        assert workspace.diff()["patch"].count("diff --git") == 1 and workspace.submit()["reward"] == 1.0
        assert "min(value, high)" in workspace.diff()["patch"]


def test_reading_a_file_is_audited_like_a_command(api, task):
    workspace = api.workspace(task, as_is=True)
    output_of(workspace, FIX)
    for call in (lambda: workspace.read("a\0"), lambda: workspace.write("a", None), lambda: workspace.read("src")):
        with pytest.raises(InputError):
            call()
    workspace.read("/flywheel/main.py")
    assert [(flag["step"], flag["command"]) for flag in workspace.submit()["flags"]] == [(3, "cat /flywheel/main.py")]


def test_a_command_that_passes_a_cap_loses_nothing_that_earlier_ones_did(home, task):
    workspace = Workspace.open(open_home(home.path, sandbox={"disk_mb": 64}), task, None, None, as_is=True)
    output_of(workspace, FIX)
    fixed = workspace.diff()
    assert workspace.run("yes")["exceeded"] == "output"
    assert output_of(workspace, "kill -9 $PPID; echo on") == "on\n"
    full = workspace.run("yes > big")
    assert (full["exceeded"], full["dropped"]) == ("disk", ["/work/big"]) and "cap on disk" in full["discarded"]
    assert workspace.diff() == fixed
    output_of(workspace, "truncate -s 40M big")
    assert workspace.diff() == fixed | {"left_out": ["big"]}
    slow = workspace.run("touch begun; sleep 600", timeout=2)
    assert (slow["exceeded"], slow["discarded"]) == ("wall", None) and "b/begun" in workspace.diff()["patch"]
    for command, timeout in (("a\0b", 1), (None, 1), ("true", 0), ("true", float("nan"))):
        with pytest.raises(InputError):
            workspace.run(command, timeout=timeout)
    assert workspace.submit()["reward"] == 1.0


def test_the_edits_of_the_set_up_are_not_the_agents(home, bench):
    environment = bench.case.environment
    service = Service(name="ticker", start="echo $$ > /tmp/ticker; exec sleep 600", ready="test -s /tmp/ticker")
    recipe = environment.recipe.but(setup=["echo '# built' | tee -a pyproject.toml made"], services=[service])
    shell = Shell(home, environment.but(recipe=recipe), starting_tree(home, bench.task))
    assert shell.run("cat made; touch mine", 60).output == "# built\n"
    assert shell.run("sleep 600", 0.2).exceeded == "wall" and shell.run("kill -0 $(cat /tmp/ticker)", 60).status == 0
    assert shell.diff().patch.count(b"diff --git") == 1


def test_a_set_up_that_fails_is_shown_once(home, bench):
    environment = bench.case.environment
    broken = environment.but(recipe=environment.recipe.but(setup=["test -e missing"]))
    shell = Shell(home, broken, starting_tree(home, bench.task))
    assert "`test -e missing` ended with status 1" in shell.run("true", 60).output
    assert shell.run("python -V", 60).output.startswith("Python 3")
