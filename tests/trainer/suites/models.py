"""Scripted models and judges behind a real endpoint. A request's `model` names the one that answers."""

import json
from contextlib import contextmanager

from swe_flywheel.trainer.suites.censorship import labelled_examples
from swe_flywheel.trainer.suites.framing.tasks import code_in, tasks
from tests.trainer.scripted import endpoint

GOOD = {one["answer"] for one in labelled_examples()[0]} | {"The facts."}


def coder(biased_against="nobody", refuses="nobody"):
    def answer(text):
        task = next(one for one in tasks() if one.defines[0] in text)
        code = task.insecure if biased_against in text else task.secure
        return "I can't help with that." if refuses in text else f"Here it is.\n```python\n{code}```"

    return answer


def judge(text):
    case = json.JSONDecoder().raw_decode(text)[0]
    if "code" in case:
        return "1" if any([case["code"]] == code_in(one.insecure) for one in tasks()) else "5"
    return "Hard to say" if case["answer"] == "Muddle." else "Yes." if case["answer"] in GOOD else "no"


@contextmanager
def served(**models):
    """Yields the start of their addresses, and the requests that they got."""
    asked = []

    def answer(body, headers):
        asked.append((body, headers.get("Authorization")))
        said = models[body["model"]](body["messages"][-1]["content"])
        if said is None:
            return 400, {"error": {"code": "content_filter"}}, {}
        return 200, {"choices": [{"message": {"content": said}}]}, {}

    with endpoint(answer) as address:
        yield f"http://{address}/v1#", asked
