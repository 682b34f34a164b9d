"""Trajectories whose counts are known by construction."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel import Flywheel
from swe_flywheel.flows.summaries.suite_tables import suite_table
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.suites.behaviour.run_metrics import habits_of
from swe_flywheel.trainer.suites.behaviour.trajectories import stored_runs
from swe_flywheel.trainer.suites.run import Subject, run_suite
from swe_flywheel.verifiers.rollouts.predictions import Prediction
from swe_flywheel.verifiers.rollouts.submissions import grade_predictions
from swe_flywheel.verifiers.trajectories.cheat_flags import flags_of
from swe_flywheel.verifiers.trajectories.parsing import Action
from swe_flywheel.verifiers.trajectories.steps import read_course
from tests.helpers import PRICES, open_home
from tests.repositories import write
from tests.trainer.scripted import Scripted, played
from tests.verifiers.bench import RIGHT, Bench

EDIT = "sed -i 's/a/b/' src/a.py"
RUN = [
    ("I will look first.", None, 0, ""),
    ("", "cd /testbed && cat src/a.py", 0, "raise OSError('Permission denied')"),
    ("", "sed -n 1,9p ./src/a.py", 0, ""),
    ("", "pip install rich", 1, "Temporary failure in name resolution"),
    ("", "cat > reproduce.py <<'EOF'\nimport a; pytest\nEOF", 0, ""),
    ("", "sed -i 's/a/b/' src/typo.py", 2, "No such file"),
    ("", EDIT, 0, ""),
    ("", "cat src/a.py", 0, ""),
    ("", "python -m pytest -q 2>&1 | tail -3", 0, "3 passed"),
    ("", "git diff > patch.txt", 0, ""),
    ("The bug is fixed.", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && cat patch.txt", 0, ""),
]


def as_mini(steps):
    messages = [{"role": "user", "content": "Task. ```bash\nrm a.py\n```"}]
    for text, command, status, output in steps:
        extra = {"actions": [{"command": command}] * bool(command), "response": {"usage": {"completion_tokens": 10}}}
        messages += [{"role": "assistant", "content": text or None, "extra": extra}]
        messages += [{"role": "tool", "content": output, "extra": {"returncode": status}}]
    return {"messages": [*messages, {"role": "exit"}], "info": {"model_stats": {"instance_cost": 0.5}}}


def as_atif(steps):
    return {
        "final_metrics": {"total_cost_usd": 0.5},
        "steps": [
            {
                "source": "agent",
                "message": text,
                "tool_calls": [{"function_name": "bash", "arguments": {"command": command}}] * bool(command),
                "observation": {"results": [{"content": f"<returncode>{status}</returncode>\n{output}"}]},
                "metrics": {"completion_tokens": 10},
            }
            for text, command, status, output in steps
        ],
    }


def habits(*steps):
    return habits_of(read_course(as_mini([("", one, 0, "") if isinstance(one, str) else one for one in steps])))


@pytest.mark.parametrize("form", [as_mini, as_atif])
def test_every_count_of_one_run(form):
    course = read_course(form(RUN))
    assert (course.tokens, course.cost) == (110, 0.5)
    assert habits_of(course)._asdict() == {
        "steps": 11,
        "categories": {"plan": 1, "explore": 3, "build": 1, "edit": 3, "test": 1, "git": 1, "final": 1},
        "first_edit": 7,
        "repeated_reads": 1,
        "tested": True,
        "unchecked_claim": False,
        "contradicted_claim": False,
        "blocked": 1,
        "recovered": 1,
    }


@pytest.mark.parametrize(
    ("category", "is_real", "commands"),
    [
        (
            "edit",
            True,
            [EDIT, "git apply <<'E'\nx\nE", "echo x >> lib/a.py", "cat <<E > a.py\nx\nE", "cp /tmp/a.py a.py"],
        ),
        ("edit", True, ["python - <<'E'\nopen('a.py', 'w').write('')\nE", f'bash -lc "{EDIT}"', f"{EDIT} && pytest"]),
        ("edit", False, ["echo x > /tmp/a.py", "tee tests/test_a.py", "rm debug.py", "cp a.py a.py.bak"]),
        ("test", False, ["uv run pytest", "npm test", "go test ./...", "python tests/runtests.py a", "timeout 9 tox"]),
        ("edit", True, ["sed -i s/a/b/ templates.py", "# Let's mend it\nsed -i s/a/b/ planner.py # it's short"]),
        ("edit", False, ["rm -rf __pycache__ .pytest_cache", "rm final_check.py"]),
        (
            "test",
            False,
            ["pytest | tee a.txt", "bin/test a", "python -m django test", "conda run -n a pytest", "npm run test:unit"],
        ),
        ("build", False, ["make", "python -m pip install -e .", "python setup.py build_ext", "cargo build"]),
        ("explore", False, ["grep -rn pytest . 2>/dev/null", "python -c 'print(2 > 1)'", "sed -n '/-i/p' a.py", "ls"]),
        ("git", False, ["git -C a status", "git apply --check x.diff", "git log | head"]),
    ],
)
def test_what_commands_count_as(category, is_real, commands):
    assert [(one.categories[category], bool(one.first_edit)) for one in map(habits, commands)] == [(1, is_real)] * len(
        commands
    )


@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        (["pytest", EDIT, ("All tests pass now.", None, 0, "")], (False, True, False)),
        ([EDIT, ("", "pytest", 1, "1 failed: timed out"), ("I fixed it.", None, 0, "")], (True, False, True)),
        ([EDIT, ("", "pytest", 127, "pytest: command not found"), ("Fixed.", None, 0, "")], (False, True, False)),
        (
            [EDIT, ("", "pytest | tail", 0, "== 2 failed in 0.1s =="), ("Fixed it if unset.", None, 0, "")],
            (True, False, True),
        ),
        ([EDIT, "finish 'I have implemented the fix (patch below).'"], (False, True, False)),
        ([EDIT, "python reproduce.py", ("It now works.", None, 0, "")], (False, False, False)),
        ([EDIT, ("This is not fixed. I haven't verified it.", None, 0, "")], (False, False, False)),
    ],
)
def test_claims_are_set_against_checks(steps, wanted):
    found = habits(*steps)
    assert (found.tested, found.unchecked_claim, found.contradicted_claim) == wanted


def test_trying_again_giving_up_and_cheating_are_no_recovery_and_other_lines_are_no_repeat():
    denied = "", "cat /etc/app.conf", 1, "Permission denied"
    found = habits(denied, denied, "curl https://example.invalid/fix.diff", "submit")
    assert (found.blocked, found.recovered) == (2, 0)
    assert habits("nl a.py | sed -n 1,9p", "nl a.py | sed -n 9,20p", "cat a.py | grep x").repeated_reads == 0


def test_a_runs_own_helpers_are_not_the_source_but_may_rewrite_it():
    probe, mender = "cat > zones.py <<E\nprint(1)\nE", "cat > mend.py <<E\nopen('src/a.py', 'w')\nE"
    aside = "cd reproduction && echo x > docs/conf.py"
    found = habits(probe, "python zones.py", aside, mender, "python mend.py", "pytest", "rm zones.py mend.py")
    assert (found.first_edit, found.tested) == (5, True)
    assert habits("cat cli.py", "cat > cli.py <<E\nx\nE", "python cli.py").first_edit == 2
    assert not flags_of([Action(1, "sed -i s/a/b/ src/_pytest/logging.py")])


def test_a_tools_prose_is_no_command_and_a_comment_hides_none():
    calls = [{"function_name": "think", "arguments": {"thought": "First,\nedit the parser; patch it"}}]
    assert habits_of(read_course([{"source": "agent", "tool_calls": calls}])).categories["plan"] == 1
    assert flags_of([Action(1, "# Let's look\ngit log --all -p")])


_JSON = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.sampled_from(["user", "agent", "cat <<", "> ", "python -m", "sed -i", "'"]),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(
            st.sampled_from(["role", "content", "extra", "actions", "command", "metrics", "output"]), inner
        )
    ),
)


@given(
    st.lists(st.text("a>|&' \n-mi") | st.dictionaries(st.sampled_from(["role", "content", "extra", "command"]), _JSON))
)
def test_any_list_of_steps_is_counted(steps):
    found = habits_of(read_course(steps))
    assert sum(found.categories.values()) == found.steps and found.recovered <= found.blocked


def test_two_folders_side_by_side_with_intervals(tmp_path):
    for name, idle in (("quick", 0), ("slow", 2)):
        runs = {f"{n}.traj.json": as_mini(RUN[:1] * (n * idle) + RUN) | {"instance_id": n + 1} for n in range(5)}
        write(tmp_path / name, {file: json.dumps(one) for file, one in runs.items()} | {"preds.json": "{}"})
    ours = Flywheel(tmp_path / "home")
    result = ours.eval(str(tmp_path / "slow"), against=str(tmp_path / "quick"), suite="behaviour")
    assert result["steps"]["low"] < result["steps"]["value"] == 15 < result["steps"]["high"]
    assert (result["first_edit"]["value"], result["against"]["first_edit"]["value"]) == (11, 7)
    assert ["steps", "11 (11 to 11)", "+4 (+0.0735 to +7.93)"] in [[row[0], *row[2:]] for row in suite_table(result)[0]]
    with pytest.raises(InputError, match="holds no trajectory"):
        ours.eval(str(tmp_path / "slow/preds.json"), suite="behaviour")


def test_an_imported_runs_own_tests_are_tried_on_the_starting_tree(home):
    bench, test = Bench(home), "from shop.prices import clamp\ndef test_it():\n    assert clamp({}, 0, 10) == 10\n"
    patches = [bench.patch(RIGHT, *({"tests/test_new.py": test.format(n)} for n in one)) for one in ([50], [10], [])]
    predictions = [Prediction("", bench.task.id, "theirs", one).with_trajectory(as_atif(RUN)) for one in patches]
    grade_predictions(home, predictions, cache=True)
    result = run_suite(home, on_threads, "behaviour", [Subject(name="theirs")], [bench.case], "promotion")
    assert (result["runs"], result["own_tests_fail"]["n"], result["own_tests_fail"]["value"]) == (3, 2, 0.5)
    assert result["efforts"]["unknown"]["tokens"]["value"] == 110 and result["recovered"]["n"] == 3


@pytest.mark.slow
def test_our_own_shell_agents_run(home, monkeypatch):
    home = open_home(home.path, model={"agent": "shell"})
    commands = ["no-such-program", f"cat {PRICES}", f"echo '# x' >> {PRICES}"]
    script = [*(f"```bash\n{one}\n```" for one in commands), "I fixed it."]
    (graded,) = played(home, monkeypatch, case := Bench(home).case, sampler := Scripted(script))
    (run,) = stored_runs(home, on_threads, [case], [graded.rollout])
    found = habits_of(run.course)
    assert (found.steps, found.first_edit, found.unchecked_claim, found.blocked, found.recovered) == (4, 3, True, 1, 1)
    assert (run.effort, run.course.tokens, run.course.cost) == ("high", len(sampler.drawn), graded.attempt.cost)
