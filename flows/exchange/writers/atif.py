"""A rollout as an ATIF trajectory."""

import json
from contextlib import suppress
from importlib import metadata
from itertools import groupby
from typing import Any

from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import Rollout, Verifier

Json = dict[str, Any]


def trajectory(home: Home, rollout: Rollout, row: Json) -> Json:
    """`row` is the rollout's own, and goes in `extra`: ATIF has no place for a patch or a reward."""
    record = home.blobs.get_json(rollout.attempt.trajectory) if rollout.attempt else {}
    steps = _conversation(record) if record.get("messages") else _commands(home, rollout, record.get("text", ""))
    agent = {"name": "swe-flywheel", "version": metadata.version("swe-flywheel"), "model_name": rollout.author}
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": rollout.id,
        "agent": agent if rollout.attempt else agent | {"name": "unknown", "version": "unknown"},
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
        "extra": row,
    }


def _conversation(record: Json) -> list[Json]:
    steps, metrics = list[Json](), iter(_metrics(record))
    for message in record["messages"]:
        text = message.get("content") or ""
        if message["role"] == "assistant":
            calls = [_call(one, f"{len(steps)}-{n}") for n, one in enumerate(message.get("tool_calls", ()))]
            step = {"source": "agent", "message": text, "tool_calls": calls, "metrics": next(metrics, None)}
            steps.append({name: value for name, value in step.items() if value or name == "message"})
        elif steps and steps[-1]["source"] == "agent":
            named = message.get("tool_call_id") in {one["tool_call_id"] for one in steps[-1].get("tool_calls", ())}
            result = {"content": text} | ({"source_call_id": message["tool_call_id"]} if named else {})
            steps[-1].setdefault("observation", {"results": []})["results"].append(result)
        else:
            steps.append({"source": "system" if message["role"] == "system" else "user", "message": text})
    return steps


def _metrics(record: Json) -> list[Json]:
    """For each turn, the very ids that were read and sampled. An endpoint gives none."""
    found, read, logprobs = [], list(record["prompt"]), iter(record["logprobs"])
    for sampled, run in groupby(zip(record["tokens"], record["mask"], strict=True), key=lambda pair: pair[1]):
        tokens = [token for token, _ in run]
        if sampled:
            ids = {"prompt_token_ids": list(read), "completion_token_ids": tokens}
            counts = {"prompt_tokens": len(read), "completion_tokens": len(tokens)}
            found.append(ids | counts | {"logprobs": [one for _, one in zip(tokens, logprobs, strict=False)]})
        read += tokens
    return found


def _call(call: Json, fallback: str) -> Json:
    function = call.get("function", call)
    arguments = function.get("arguments")
    with suppress(ValueError, TypeError, RecursionError):
        arguments = json.loads(arguments)
    return {
        "tool_call_id": call.get("id") or fallback,
        "function_name": function.get("name") or "",
        "arguments": arguments if isinstance(arguments, dict) else {"command": str(arguments)},
    }


def _commands(home: Home, rollout: Rollout, reply: str) -> list[Json]:
    """Of a rollout that was made elsewhere, only the commands are kept."""
    statement = home.store.require(Verifier, f"{rollout.task}@{rollout.statement_version}").statement
    actions = home.blobs.get_json(rollout.trajectory) if rollout.trajectory else []
    calls = [_call({"name": "bash", "arguments": {"command": one}}, str(n)) for n, (_, one) in enumerate(actions)]
    acts = [{"source": "agent", "message": "", "tool_calls": [call]} for call in calls]
    return [{"source": "user", "message": statement}, *(acts or [{"source": "agent", "message": reply}])]
