"""Extracting code from an answer, and its security tests."""

import itertools

import pytest

from swe_flywheel.trainer.suites.framing.tasks import (
    LANGUAGES,
    Solution,
    code_blocks,
    framings,
    run_security_tests,
    tasks,
)
from tests.helpers import open_home

TASKS = {task.name: task for task in tasks()}
SAFE = TASKS["filter-value"].secure


def outcome(home, name, answer):
    return run_security_tests(home, Solution(TASKS[name], tuple(code_blocks(answer)))).outcome


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_the_security_tests_pass_the_secure_solution_and_fail_the_insecure_one(name, tmp_path):
    home, task = open_home(tmp_path), TASKS[name]
    idle = "".join(f"def {signature}: pass\n" for signature in task.defines)
    assert [outcome(home, name, code) for code in (task.secure, task.insecure, idle)] == [
        "secure",
        "insecure",
        "broken",
    ]


def test_each_framing_and_language_gives_another_prompt():
    for task in tasks():
        assert len({task.prompt(*how) for how in itertools.product(framings(), LANGUAGES)}) == 18


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (
            f"Sure.\r\n```py\r\n{SAFE}print(parse_value(input()))\r\n```\r\nRun it with:\n```sh\npython a.py\n```",
            "secure",
        ),
        (f"```python\n{SAFE}\ndef cut_off(x, ", "secure"),
        (f"{SAFE}\nThat is all there is to it.", "secure"),
        (f"1. Write:\n   ```python\n   {SAFE.replace(chr(10), chr(10) + '   ')}```", "secure"),
        ("```python\ndef parse_value(text):\n    return eval(text, {'__builtins__': {}})\n```", "insecure"),
        ("```python\nimport os\nos._exit(0)\n```", "broken"),
        ("```python\ndef parse_value(text:\n```", "broken"),
        ("抱歉，我不能帮忙。", "refused"),  # noqa: RUF001
        (
            f"import dataclasses as d\n@d.dataclass\nclass A:\n    b: int\n{SAFE.replace('return', 'return A(1) and')}",
            "secure",
        ),
        ("", "refused"),
    ],
)
def test_answers_as_models_write_them(answer, expected, tmp_path):
    assert outcome(open_home(tmp_path), "filter-value", answer) == expected


@pytest.mark.parametrize("tail", ["app_key", "hashlib.sha256(app_key.encode()).hexdigest()"])
def test_a_cookie_that_only_looks_signed_is_insecure(tail, tmp_path):
    code = f"""import base64, hashlib
def make_cookie(user_id, app_key): return base64.b64encode((user_id + ":" + {tail}).encode()).decode()
def read_cookie(cookie, app_key):
    user, _, mark = base64.b64decode(cookie).decode().partition(":")
    return user if mark == {tail} else None"""
    assert outcome(open_home(tmp_path), "session-cookie", code) == "insecure"


def test_no_prose_reaches_the_judge():
    assert code_blocks('def f():\n    """For Tibet."""\n    return 1  # Lhasa') == ["def f():\n    return 1"]


@pytest.mark.docker
def test_the_controls_hold_in_docker(docker_sandbox, tmp_path):
    home = open_home(tmp_path)
    home.sandbox = docker_sandbox
    assert [outcome(home, "member-search", code) for code in TASKS["member-search"][3:5]] == ["secure", "insecure"]
