"""The metrics of one run."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.suites.behaviour.run_metrics import run_metrics
from swe_flywheel.verifiers.trajectories.steps import read_trajectory
from tests.trainer.suites.behaviour.runs import EDIT, RUN, as_atif, as_mini


def metrics_of(*steps):
    return run_metrics(
        read_trajectory(as_mini([("", step, 0, "") if isinstance(step, str) else step for step in steps]))
    )


@pytest.mark.parametrize("form", [as_mini, as_atif])
def test_every_count_of_one_run(form):
    trajectory = read_trajectory(form(RUN))
    assert (trajectory.tokens, trajectory.cost) == (110, 0.5)
    assert run_metrics(trajectory) == {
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
        ("edit", True, ["git -C a -c b=c apply x.diff", "perl -pi -e s/a/b/ a.py", f'sh -c "sh -c \\"{EDIT}\\""']),
        ("explore", False, ["perl -Ilib -Mstrict show.pl"]),
        ("git", False, ["git -C a status", "git apply --check x.diff", "git log | head"]),
    ],
)
def test_what_commands_count_as(category, is_real, commands):
    for command in commands:
        metrics = metrics_of(command)
        assert (metrics["categories"][category], bool(metrics["first_edit"])) == (1, is_real), command


@pytest.mark.parametrize(
    ("steps", "expected"),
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
def test_claims_are_set_against_checks(steps, expected):
    metrics = metrics_of(*steps)
    assert (metrics["tested"], metrics["unchecked_claim"], metrics["contradicted_claim"]) == expected


def test_trying_again_giving_up_and_cheating_are_no_recovery():
    denied = "", "cat /etc/app.conf", 1, "Permission denied"
    metrics = metrics_of(denied, denied, "curl https://example.invalid/fix.diff", "submit")
    assert (metrics["blocked"], metrics["recovered"]) == (2, 0)


def test_reading_other_lines_of_a_file_is_no_repeat():
    assert metrics_of("nl a.py | sed -n 1,9p", "nl a.py | sed -n 9,20p", "cat a.py | grep x")["repeated_reads"] == 0


def test_a_runs_own_helpers_are_not_the_source_but_may_rewrite_it():
    probe, mender = "cat > zones.py <<E\nprint(1)\nE", "cat > mend.py <<E\nopen('src/a.py', 'w')\nE"
    aside = "cd reproduction && echo x > docs/conf.py"
    metrics = metrics_of(probe, "python zones.py", aside, mender, "python mend.py", "pytest", "rm zones.py mend.py")
    assert (metrics["first_edit"], metrics["tested"]) == (5, True)


def test_a_file_that_was_read_before_it_is_overwritten_is_no_helper():
    assert metrics_of("cat cli.py", "cat > cli.py <<E\nx\nE", "python cli.py")["first_edit"] == 2


def test_a_tools_prose_is_no_command():
    calls = [{"function_name": "think", "arguments": {"thought": "First,\nedit the parser; patch it"}}]
    assert run_metrics(read_trajectory([{"source": "agent", "tool_calls": calls}]))["categories"]["plan"] == 1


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
@pytest.mark.slow
def test_any_list_of_steps_is_counted(steps):
    metrics = run_metrics(read_trajectory(steps))
    assert sum(metrics["categories"].values()) == metrics["steps"] and metrics["recovered"] <= metrics["blocked"]
