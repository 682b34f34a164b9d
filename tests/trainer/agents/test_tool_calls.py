import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.infra.text import shorten_output
from swe_flywheel.trainer.agents.tool_calls import BashCall, fenced_calls, tool_calls
from swe_flywheel.trainer.sampling.protocol import Completion

WRITES_A_FENCE = "cat > README.md <<'EOF'\n```\nx\n```\nEOF"


def calls_in(text, calls=()):
    return tool_calls(Completion([], [], text, 0.0, tool_calls=calls))


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("All done.\n```python\nx = 1\n```", []),
        ("First:\n```bash\nls\n```\nThen:\n```bash\nrm a\n```", ["ls"]),
        ("```Bash \r\nls\r\npwd\r\n```\r\n", ["ls\npwd"]),
        (f"```sh\n{WRITES_A_FENCE}\n```", [WRITES_A_FENCE]),
        ("```bash\npython -c 'print(1 << n)'\n```", ["python -c 'print(1 << n)'"]),
        ("<think>\n```bash\nrm a\n```\n</think>\n```bash\nls\n```", ["ls"]),
        ("```bash\nrm -r bui", [None]),
        ("```bash\nls \0\n```", [None]),
    ],
)
def test_the_command_in_a_text(text, commands):
    assert [call.command for call in fenced_calls(text)] == commands


def test_tool_calls_are_read_from_the_text_in_each_form():
    hermes = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
    xml = "<tool_call>\n<function=bash>\n<parameter=command>\npwd\n</parameter>\n</function>\n</tool_call>"
    assert calls_in(f"{hermes}{xml}{hermes.replace('bash', 'view')}{hermes[:-5]}") == [
        BashCall("ls"),
        BashCall("pwd"),
        BashCall(None),
        BashCall(None),
    ]


def test_an_endpoints_tool_calls_keep_their_ids():
    calls = [{"id": "a", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}, {"id": "b", "function": None}]
    assert calls_in("", calls) == [BashCall("ls", "a"), BashCall(None, "b")]


@given(
    st.lists(
        st.sampled_from(["```bash\n", "```", "\n", "<tool_call>", "</tool_call>", "<<E", "E", "{", "[]"]) | st.text()
    )
)
def test_any_reply_is_read(pieces):
    text = "".join(pieces)
    assert all(call.command is None or "\0" not in call.command for call in (*fenced_calls(text), *calls_in(text)))


@given(st.text().filter(lambda text: "\0" not in text and "tool_call>" not in text))
def test_a_called_command_comes_back_as_it_was(command):
    assert calls_in(f"<tool_call>{json.dumps({'name': 'bash', 'arguments': {'command': command}})}</tool_call>") == [
        BashCall(command)
    ]


@given(st.text(), st.integers(0, 50))
def test_output_keeps_its_ends(output, limit):
    shown = shorten_output(output, limit)
    assert len(shown) <= limit + 40 and shown.startswith(output[: limit // 2])
    assert shown == output if len(output) <= limit else shown.endswith(output[len(output) - limit // 2 :])
