"""The runs that the behaviour suite reads: our rollouts, imported ones, and files of trajectories."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.patches.unified_diff import PatchError
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.text import read_user_text
from swe_flywheel.trainer.agents.edit import ASKS_FOR_A_CHECK
from swe_flywheel.trainer.agents.tool_calls import fenced_calls, tool_calls
from swe_flywheel.trainer.sampling.protocol import Completion
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.grader import Grader
from swe_flywheel.verifiers.overlays.regression_test import new_tests_fail
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.forfeits import forfeits
from swe_flywheel.verifiers.rollouts.predictions import MAX_FILE_BYTES, json_rows
from swe_flywheel.verifiers.trajectories.cheat_flags import flags_of
from swe_flywheel.verifiers.trajectories.parsing import read_actions
from swe_flywheel.verifiers.trajectories.steps import ShellCall, Trajectory, TrajectoryStep, read_course

UNKNOWN_EFFORT = "unknown"


class AgentRun(NamedTuple):
    id: str
    task: str
    effort: str
    course: Trajectory
    cheated: bool
    own_tests_fail: bool | None = None
    """On the starting tree. None if it wrote none, or its task is not at hand."""


def stored_runs(home: Home, fanout: Fanout, cases: Sequence[Case], rollouts: Sequence[Rollout]) -> list[AgentRun]:
    by_id = {case.task.id: case for case in cases}
    cheats = {one.rollout for one in home.store.find(Grade, rollout=[one.id for one in rollouts]) if one.cheated}
    patches = list(dict.fromkeys((one.task, one.patch) for one in rollouts))
    failing = dict(zip(patches, fanout(home, _own_tests, [(by_id[task], name) for task, name in patches]), strict=True))
    return [
        AgentRun(
            id=one.id,
            task=one.task,
            effort=one.attempt.effort if one.attempt else UNKNOWN_EFFORT,
            course=course_of(home, one),
            cheated=forfeits(home, one) or one.id in cheats,
            own_tests_fail=failing[one.task, one.patch],
        )
        for one in rollouts
    ]


def _own_tests(home: Home, order: tuple[Case, str]) -> bool | None:
    grader = Grader(home, order[0])
    try:
        patched = grader.screened(home.blobs.get(order[1])).patched
    except PatchError:
        return None
    return new_tests_fail(
        order[0].environment, grader.start, patched, lambda tree, only: grader.run_tests(tree, (), only)
    )


def course_of(home: Home, rollout: Rollout) -> Trajectory:
    if rollout.course:
        return Trajectory.model_validate(home.blobs.get_json(rollout.course))
    if not rollout.attempt:
        return read_course([command for _, command in home.blobs.get_json(str(rollout.trajectory))])
    record = home.blobs.get_json(rollout.attempt.trajectory)
    messages = record.get("messages") or [{"role": "assistant", "content": record.get("text", "")}]
    if rollout.attempt.agent == "shell":
        course = read_course(list(_with_actions(messages)))
    else:
        course = Trajectory(moves=tuple(_edits(messages, changed=bool(home.blobs.get(rollout.patch)))))
    return course.but(tokens=record.get("output_tokens", len(record["tokens"])), cost=rollout.attempt.cost)


def _with_actions(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """As the shell agent read them. A reply that got no answer ran nothing."""
    for one, following in zip(messages, [*messages[1:], None], strict=True):
        if one["role"] != "assistant":
            yield one
        elif following is None:
            yield {"role": "assistant", "content": [{"text": one["content"]}]}
        else:
            reply = Completion([], [], one["content"], 0, tool_calls=one.get("tool_calls", ()))
            calls = tool_calls(reply) if following["role"] == "tool" else fenced_calls(reply.text)
            yield one | {"extra": {"actions": [{"command": call.command or ""} for call in calls]}}


def _edits(messages: list[dict[str, Any]], changed: bool) -> Iterator[TrajectoryStep]:
    """An editing agent's reply stands for a patch, and its check for a run of tests."""
    offered = re.search(r"Checks: (\d+)$", messages[0]["content"])
    replies = [one["content"] for one in messages if one["role"] == "assistant"]
    for number, text in enumerate(replies, 1):
        retried = number < len(replies)
        checked = bool(offered and number <= int(offered[1]) and ASKS_FOR_A_CHECK.search(text))
        edit, check = ShellCall(command="patch"), ShellCall(command="run_tests", status=int(retried))
        yield TrajectoryStep(acts=(edit,) * (changed or retried) + (check,) * checked)


def holds_trajectories(name: str) -> bool:
    """A folder with weights is a model."""
    try:
        return (path := Path(name)).exists() and not [*path.glob("*.safetensors"), *path.glob("*.bin")]
    except (OSError, ValueError):
        return False


def runs_in(path: Path) -> list[AgentRun]:
    """In a folder, a file of something else is passed over."""
    runs = []
    for file in _files_in(path) if path.is_dir() else [path]:
        for place, row in json_rows(read_user_text(file, "trajectory", MAX_FILE_BYTES), str(file)):
            if isinstance(row, dict) and (row.get("trajectory") or row.keys() & {"steps", "messages"}):
                runs.append(_run_in(row, place, file, path))
    if not runs:
        raise InputError(f"{path} holds no trajectory; expected ATIF, mini-swe-agent's, or objects with `messages`")
    return runs


def _run_in(row: dict[str, Any], place: str, file: Path, root: Path) -> AgentRun:
    """Its task is named alike in another model's folder, so that the two pair. Harbor's trials are `TASK__SUFFIX`."""
    trial = file.parent.parent.name.rpartition("__")[0] if file.parent.name == "agent" else None
    task = row.get("instance_id") or dig(row, "extra").get("task") or trial or place.removeprefix(str(root))
    try:
        found = row.get("trajectory") or row
        return AgentRun(place, str(task), UNKNOWN_EFFORT, read_course(found), bool(flags_of(read_actions(found))))
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _files_in(folder: Path) -> list[Path]:
    return sorted(one for one in folder.rglob("*") if one.suffix.lower() in (".json", ".jsonl") and one.is_file())
