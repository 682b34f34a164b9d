"""Load the runs that the behaviour suite reads: our rollouts, imported ones, and files of trajectories."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from swe_flywheel.environments.files.config_files import dig
from swe_flywheel.environments.patches.parsing import PatchError
from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.parallel.fanout import Fanout
from swe_flywheel.infra.text import read_user_text
from swe_flywheel.trainer.agents.edit import ASKS_FOR_A_CHECK
from swe_flywheel.trainer.agents.tool_calls import fenced_calls, tool_calls
from swe_flywheel.trainer.sampling.protocol import Completion
from swe_flywheel.verifiers.grading.cases import Case
from swe_flywheel.verifiers.grading.check_runner import CheckRunner
from swe_flywheel.verifiers.grading.task_context import TaskContext
from swe_flywheel.verifiers.overlays.regression_test import patch_tests_fail_on_start
from swe_flywheel.verifiers.records import Grade, Rollout
from swe_flywheel.verifiers.rollouts.forfeits import forfeits
from swe_flywheel.verifiers.rollouts.predictions import MAX_FILE_BYTES, json_rows
from swe_flywheel.verifiers.trajectories.cheat_flags import flag_cheating
from swe_flywheel.verifiers.trajectories.parsing import parse_trajectory
from swe_flywheel.verifiers.trajectories.steps import (
    ShellCall,
    Trajectory,
    TrajectoryStep,
    read_trajectory,
    to_trajectory,
)

UNKNOWN_EFFORT = "unknown"


class AgentRun(NamedTuple):
    """One agent's attempt at one task."""

    id: str
    task: str
    effort: str
    trajectory: Trajectory
    cheated: bool
    own_tests_fail: bool | None = None
    """Whether the tests that it wrote fail on the starting tree. None if it wrote none, or the task is not at hand."""


def stored_runs(home: Home, fanout: Fanout, cases: Sequence[Case], rollouts: Sequence[Rollout]) -> list[AgentRun]:
    """Turn stored rollouts into runs. The tests that each patch adds are tried on its starting tree."""
    case_of_task = {case.task.id: case for case in cases}
    grades = home.store.find(Grade, rollout=[rollout.id for rollout in rollouts])
    cheating = {grade.rollout for grade in grades if grade.cheated}
    patches = list(dict.fromkeys((rollout.task, rollout.patch) for rollout in rollouts))
    results = fanout(home, _own_tests_fail, [(case_of_task[task], patch) for task, patch in patches])
    own_tests_fail = dict(zip(patches, results, strict=True))
    return [
        AgentRun(
            id=rollout.id,
            task=rollout.task,
            effort=rollout.attempt.effort if rollout.attempt else UNKNOWN_EFFORT,
            trajectory=load_trajectory(home, rollout),
            cheated=forfeits(home, rollout) or rollout.id in cheating,
            own_tests_fail=own_tests_fail[rollout.task, rollout.patch],
        )
        for rollout in rollouts
    ]


def _own_tests_fail(home: Home, submission: tuple[Case, str]) -> bool | None:
    """Return whether the tests that a stored patch adds fail on the starting tree, or None if it adds none."""
    case, patch_blob = submission
    context = TaskContext.load(home, case)
    try:
        patched = context.screen(home.blobs.get(patch_blob)).patched
    except PatchError:
        return None
    runner = CheckRunner(context)
    return patch_tests_fail_on_start(
        case.environment, context.roles, context.start, patched, lambda tree, only: runner.run_tests(tree, only=only)
    )


def load_trajectory(home: Home, rollout: Rollout) -> Trajectory:
    """Load an imported rollout's stored trajectory, or rebuild one from the transcript of our own agent."""
    if rollout.course:
        return Trajectory.model_validate(home.blobs.get_json(rollout.course))
    if not rollout.attempt:
        return read_trajectory([command for _, command in home.blobs.get_json(str(rollout.trajectory))])
    transcript = home.blobs.get_json(rollout.attempt.trajectory)
    messages = transcript.get("messages") or [{"role": "assistant", "content": transcript.get("text", "")}]
    if rollout.attempt.agent == "shell":
        trajectory = _shell_agent_trajectory(messages)
    elif rollout.attempt.agent == "command":
        trajectory = read_trajectory(messages)
    else:
        changed = bool(home.blobs.get(rollout.patch))
        trajectory = Trajectory(moves=tuple(_edit_agent_steps(messages, changed)))
    tokens = transcript.get("output_tokens", len(transcript["tokens"]))
    return trajectory.but(tokens=tokens, cost=rollout.attempt.cost)


def _shell_agent_trajectory(messages: list[dict[str, Any]]) -> Trajectory:
    """Read the shell agent's transcript, finding each reply's commands as the agent itself did."""
    annotated = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message["role"] != "assistant":
            annotated.append(message)
        elif following is None:
            # A reply that got no answer ran nothing. As a list of parts, its text is not searched for commands.
            annotated.append({"role": "assistant", "content": [{"text": message["content"]}]})
        else:
            reply = Completion([], [], message["content"], 0, tool_calls=message.get("tool_calls", ()))
            calls = tool_calls(reply) if following["role"] == "tool" else fenced_calls(reply.text)
            annotated.append(message | {"extra": {"actions": [{"command": call.command or ""} for call in calls]}})
    return read_trajectory(annotated)


def _edit_agent_steps(messages: list[dict[str, Any]], changed: bool) -> Iterator[TrajectoryStep]:
    """Express an editing agent's replies as commands: a patch for each edit, and a test run for each check."""
    # A stored transcript has the number of checks on offer only in its prompt.
    offer = re.search(r"Checks: (\d+)$", messages[0]["content"])
    checks_offered = int(offer[1]) if offer else 0
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    for number, text in enumerate(replies, 1):
        retried = number < len(replies)
        calls = []
        if changed or retried:
            calls.append(ShellCall(command="patch"))
        if number <= checks_offered and ASKS_FOR_A_CHECK.search(text):
            calls.append(ShellCall(command="run_tests", status=int(retried)))
        yield TrajectoryStep(acts=tuple(calls))


def holds_trajectories(name: str) -> bool:
    """Return whether `name` is a file or folder that may hold trajectories. A folder with weights is a model."""
    try:
        path = Path(name)
        return path.exists() and not [*path.glob("*.safetensors"), *path.glob("*.bin")]
    except (OSError, ValueError):
        return False


def read_runs(path: Path) -> list[AgentRun]:
    """Read the trajectories in a file, or in a folder's JSON files. Documents of other kinds are skipped."""
    runs = []
    for file in _json_files(path) if path.is_dir() else [path]:
        for place, row in json_rows(read_user_text(file, "trajectory", MAX_FILE_BYTES), str(file)):
            if isinstance(row, dict) and (row.get("trajectory") or row.keys() & {"steps", "messages"}):
                runs.append(_read_run(row, place, file, path))
    if not runs:
        raise InputError(f"{path} holds no trajectory; expected ATIF, mini-swe-agent's, or objects with `messages`")
    return runs


def _read_run(row: dict[str, Any], place: str, file: Path, root: Path) -> AgentRun:
    """Read one run. Its task gets the name that it would have in another model's folder, so that the two pair up."""
    # Harbor writes a trial's trajectory in `TASK__SUFFIX/agent/`.
    harbor_task = file.parent.parent.name.rpartition("__")[0] if file.parent.name == "agent" else None
    task = row.get("instance_id") or dig(row, "extra").get("task") or harbor_task or place.removeprefix(str(root))
    try:
        parsed = parse_trajectory(row.get("trajectory") or row)
        return AgentRun(place, str(task), UNKNOWN_EFFORT, to_trajectory(parsed), bool(flag_cheating(parsed.actions())))
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _json_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".json", ".jsonl") and path.is_file())
