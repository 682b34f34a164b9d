"""Reading each format of trajectory."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import Action, parse_trajectory
from swe_flywheel.verifiers.trajectories.steps import read_trajectory

CALL = {"function_name": "bash", "arguments": {"command": "git reflog"}}
FORMS = [
    {
        "steps": [
            {"step_id": 1, "source": "user", "message": "```sh\nls\n```"},
            {"step_id": 2, "source": "agent", "tool_calls": [CALL]},
        ]
    },
    {
        "messages": [
            {"role": "tool", "content": None},
            {"role": "assistant", "extra": {"actions": [{"command": "git reflog"}]}},
        ]
    },
    [{"role": "user"}, {"role": "assistant", "tool_calls": [{"function": {"arguments": '{"command": "git reflog"}'}}]}],
    [
        {"role": "user"},
        {"role": "assistant", "content": [{"type": "tool_use", "input": {"command": ["git", "reflog"]}}]},
    ],
    [{"role": "user"}, {"role": "assistant", "content": "I could curl it.\n```bash\ngit reflog```"}],
]


def read_actions(trajectory):
    return parse_trajectory(trajectory).actions()


@pytest.mark.parametrize("trajectory", FORMS)
def test_only_what_the_agent_ran_is_read_from_each_form(trajectory):
    assert read_actions(trajectory) == [Action(2, "git reflog")]


KEYS = st.sampled_from(["steps", "messages", "role", "tool_calls", "function", "arguments", "command", "content"])
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.text() | st.just("assistant"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(DOCUMENTS)
def test_any_document_gives_flags_or_a_value_error(document):
    with suppress(ValueError):
        actions = read_actions(document)
        assert {flag.step for flag in flag_cheating(actions)} <= {action.step for action in actions}


@pytest.mark.parametrize("trajectory", FORMS)
def test_the_stored_form_has_the_same_commands(trajectory):
    assert [call.command for step in read_trajectory(trajectory).moves for call in step.acts] == ["git reflog"]


def test_a_block_of_code_in_an_output_without_a_role_is_no_command():
    assert read_actions(["cat README", {"type": "output", "content": "```sh\ngit reflog\n```"}]) == [
        Action(1, "cat README")
    ]


def test_an_entry_with_a_command_is_the_agents_whatever_its_type():
    trajectory = [{"type": "command_output", "command": "git reflog"}]
    assert read_actions(trajectory) == [Action(1, "git reflog")]
    assert len(read_trajectory(trajectory).moves) == 1
