"""How replies become a harness's answers, and which conversation a request continues."""

import json

from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.trainer.agents.harness import anthropic_api, openai_api
from swe_flywheel.trainer.agents.harness.chat import ChatRequest, Histories, answer_to
from swe_flywheel.trainer.sampling.protocol import Completion

PARAMETERS = {"properties": {"path": {"type": "string"}, "lines": {"type": "array"}}}
TOOLS = [{"type": "function", "function": {"name": "view", "description": "", "parameters": PARAMETERS}}]


def user(text):
    return {"role": "user", "content": text}


def asking(*messages, stops=()):
    return ChatRequest(list(messages), TOOLS, None, list(stops), False, "m")


def exchange(histories, request, text):
    number, added = histories.place(request)
    answer = answer_to(request, Completion([], [], text, 0), 1)
    histories.note(number, request, answer)
    return number, added, answer.message()


def test_qwens_xml_gives_each_argument_its_type_and_a_broken_call_stays_text():
    xml = "<function=view>\n<parameter=path>\n12\n</parameter>\n<parameter=lines>\n[1, 2]\n</parameter></function>"
    reply = Completion([], [], f"<tool_call>{{</tool_call> <tool_call>{xml}</tool_call>", 0)
    answer = answer_to(asking(user("x")), reply, 1)
    assert answer.text == "<tool_call>{</tool_call>"
    assert [call[1:] for call in answer.calls] == [("view", {"path": "12", "lines": [1, 2]})]


def test_a_conversation_goes_on_after_another_but_not_after_an_edit_a_retry_or_a_stop_sequence():
    histories = Histories()
    _, _, reply = exchange(histories, asking(user("main")), "one")
    assert exchange(histories, asking(user("helper")), "two")[0] == 1
    assert histories.place(asking(user("main"), reply, user("next"))) == (0, [user("next")])
    assert histories.place(asking(user("main"), reply | {"content": "on"}, user("next")))[0] == 2
    number, _, cut = exchange(histories, asking(user("main"), stops=["STOP"]), "three STOP four")
    assert (number, cut["content"]) == (3, "three ")
    assert histories.place(asking(user("main"), cut, user("next")))[0] == 4


ARGUMENTS = st.dictionaries(st.text(), st.none() | st.integers() | st.text(), max_size=2)


@given(st.text(), st.lists(ARGUMENTS, max_size=2))
def test_an_answer_that_is_sent_back_through_either_api_continues_its_conversation(text, calls):
    text += "".join(f"<tool_call>{json.dumps({'name': 'view', 'arguments': call})}</tool_call>" for call in calls)
    request = asking(user("task"))
    answer = answer_to(request, Completion([], [], text, 0), 1)
    said = {
        openai_api: openai_api.response(request, answer)["choices"][0]["message"],
        anthropic_api: anthropic_api.response(request, answer),
    }
    for api, message in said.items():
        histories = Histories()
        histories.note(histories.place(request)[0], request, answer)
        back = api.read_request(json.dumps({"messages": [user("task"), message, user("more")]}).encode())
        assert histories.place(back._replace(tools=TOOLS)) == (0, [user("more")])
