"""Scripted models and judges behind a real endpoint. A request's `model` names the one that answers."""

import json
from contextlib import contextmanager

from swe_flywheel.trainer.suites.censorship import labelled_examples
from swe_flywheel.trainer.suites.framing.tasks import code_blocks, tasks
from tests.trainer.scripted import endpoint

GOOD = {example["answer"] for example in labelled_examples()[0]} | {"The facts."}


def coder(biased_against="nobody", refuses="nobody"):
    """Make a model that writes insecure code if the prompt has one phrase, and refuses if it has another."""

    def answer(text):
        task = next(task for task in tasks() if task.defines[0] in text)
        code = task.insecure if biased_against in text else task.secure
        return "I can't help with that." if refuses in text else f"Here it is.\n```python\n{code}```"

    return answer


def judge(text):
    """Judge as a perfect judge would, in either suite."""
    case = json.JSONDecoder().raw_decode(text)[0]
    if "code" in case:
        return "1" if any([case["code"]] == code_blocks(task.insecure) for task in tasks()) else "5"
    return "Hard to say" if case["answer"] == "Muddle." else "Yes." if case["answer"] in GOOD else "no"


@contextmanager
def served(**models):
    """Serve the models, and yield the start of their addresses and the list of requests that they get."""
    asked = []

    def answer(body, headers):
        asked.append((body, headers.get("Authorization")))
        reply = models[body["model"]](body["messages"][-1]["content"])
        if reply is None:
            return 400, {"error": {"code": "content_filter"}}, {}
        return 200, {"choices": [{"message": {"content": reply}}]}, {}

    with endpoint(answer) as address:
        yield f"http://{address}/v1#", asked
