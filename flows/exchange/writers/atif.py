"""The format `atif`: a file for each rollout, in the Agent Trajectory Interchange Format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from itertools import groupby, islice
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from swe_flywheel.flows.exchange.writers.protocol import ExportFormat, ExportJob, Written
from swe_flywheel.flows.exchange.writers.rollout_rows import rollout_rows
from swe_flywheel.infra.home import Home
from swe_flywheel.verifiers.records import Rollout, Verifier


class _AtifToolCall(TypedDict):
    tool_call_id: str
    function_name: str
    arguments: Mapping[str, object]


class _AtifResult(TypedDict):
    content: str
    source_call_id: NotRequired[str]


class _AtifObservation(TypedDict):
    results: list[_AtifResult]


class _AtifMetrics(TypedDict):
    prompt_token_ids: list[int]
    completion_token_ids: list[int]
    prompt_tokens: int
    completion_tokens: int
    logprobs: list[float]


class _AtifStep(TypedDict):
    """A step without its number."""

    source: Literal["system", "user", "agent"]
    message: str
    tool_calls: NotRequired[list[_AtifToolCall]]
    metrics: NotRequired[_AtifMetrics]
    observation: NotRequired[_AtifObservation]


def write(job: ExportJob) -> Written:
    """Write a trajectory for each rollout, named by the rollout's id."""
    count = 0
    for rollout, row in rollout_rows(job.home, job.cases):
        (job.out / f"{rollout.id}.json").write_text(_trajectory_json(job.home, rollout, row))
        count += 1
    return Written(job.cases, details={"rollouts": count})


def _trajectory_json(home: Home, rollout: Rollout, row: Mapping[str, object]) -> str:
    """Serialise one rollout. Its row goes in `extra`, since ATIF has no place for a patch or a reward."""
    if rollout.attempt:
        agent = {"name": "swe-flywheel", "version": metadata.version("swe-flywheel")}
        record = home.blobs.get_json(rollout.attempt.trajectory)
    else:
        agent = {"name": "unknown", "version": "unknown"}
        record = {}
    if record.get("messages"):
        steps = _steps_from_messages(record)
    else:
        steps = _steps_from_commands(home, rollout, record.get("text", ""))
    trajectory = {
        "schema_version": "ATIF-v1.8",
        "session_id": rollout.id,
        "agent": {**agent, "model_name": rollout.author},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "extra": row,
    }
    return json.dumps(trajectory)


def _steps_from_messages(record: Mapping[str, Any]) -> list[_AtifStep]:
    """Convert a stored chat. A message that follows one of the agent's becomes an observation of that step."""
    steps: list[_AtifStep] = []
    metrics = _metrics_by_turn(record)
    for message in record["messages"]:
        text = message.get("content") or ""
        if message["role"] == "assistant":
            step: _AtifStep = {"source": "agent", "message": text}
            if calls := message.get("tool_calls"):
                step["tool_calls"] = [_tool_call(call, f"{len(steps)}-{index}") for index, call in enumerate(calls)]
            if turn_metrics := next(metrics, None):
                step["metrics"] = turn_metrics
            steps.append(step)
        elif steps and steps[-1]["source"] == "agent":
            _add_result(steps[-1], text, message.get("tool_call_id"))
        else:
            steps.append({"source": "system" if message["role"] == "system" else "user", "message": text})
    return steps


def _add_result(step: _AtifStep, text: str, call_id: str | None) -> None:
    """Add to a step's observation. The result names its call only if the step made that call."""
    result: _AtifResult = {"content": text}
    if call_id and any(call["tool_call_id"] == call_id for call in step.get("tool_calls", [])):
        result["source_call_id"] = call_id
    step.setdefault("observation", {"results": []})["results"].append(result)


def _metrics_by_turn(record: Mapping[str, Any]) -> Iterator[_AtifMetrics]:
    """Return the exact token ids that each turn read and sampled. A rollout through an endpoint has none."""
    by_sequence = [_metrics_of_sequence(sequence) for sequence in (record, *record.get("more_sequences", ()))]
    if "sequence_of_turn" in record:
        return (next(by_sequence[number]) for number in record["sequence_of_turn"])
    return by_sequence[0]


def _metrics_of_sequence(record: Mapping[str, Any]) -> Iterator[_AtifMetrics]:
    context = list(record["prompt"])
    logprobs = iter(record["logprobs"])
    for is_sampled, run in groupby(zip(record["tokens"], record["mask"], strict=True), key=lambda pair: pair[1]):
        tokens = [token for token, _ in run]
        if is_sampled:
            yield {
                "prompt_token_ids": list(context),
                "completion_token_ids": tokens,
                "prompt_tokens": len(context),
                "completion_tokens": len(tokens),
                "logprobs": list(islice(logprobs, len(tokens))),
            }
        context += tokens


def _tool_call(call: Mapping[str, Any], default_id: str) -> _AtifToolCall:
    """Convert a chat message's tool call. Arguments that are no JSON object are taken for a command."""
    function = call.get("function", call)
    arguments = function.get("arguments")
    with suppress(ValueError, TypeError, RecursionError):
        arguments = json.loads(arguments)
    return {
        "tool_call_id": call.get("id") or default_id,
        "function_name": function.get("name") or "",
        "arguments": arguments if isinstance(arguments, dict) else {"command": str(arguments)},
    }


def _steps_from_commands(home: Home, rollout: Rollout, reply: str) -> list[_AtifStep]:
    """Build the steps of a rollout with no stored chat: the statement, then its commands, or else its one reply."""
    statement = home.store.require(Verifier, f"{rollout.task}@{rollout.statement_version}").statement
    steps: list[_AtifStep] = [{"source": "user", "message": statement}]
    actions = home.blobs.get_json(rollout.trajectory) if rollout.trajectory else []
    for index, (_, command) in enumerate(actions):
        call: _AtifToolCall = {"tool_call_id": str(index), "function_name": "bash", "arguments": {"command": command}}
        steps.append({"source": "agent", "message": "", "tool_calls": [call]})
    if not actions:
        steps.append({"source": "agent", "message": reply})
    return steps


FORMAT = ExportFormat(write, is_folder=True, holds_tasks=False)
