"""The `command` agent: harnesses on the official clients, in real sandboxes, with a scripted model."""

import json
import shlex
import uuid

import pytest

from swe_flywheel.flows.exchange.writers.atif import _steps_from_messages
from swe_flywheel.infra.errors import InputError, SandboxError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.infra.settings.loading import load_settings
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint
from swe_flywheel.trainer.modeling.packing import sampled_only
from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.trainer.rl.rollouts import GroupRequest, Policy
from swe_flywheel.trainer.suites.behaviour.trajectories import load_trajectory
from tests.helpers import open_home
from tests.processes import running, wait_until
from tests.trainer.scripted import Scripted, endpoint, played, transcript_of

pytestmark = pytest.mark.slow
CLIENTS = "pip install --quiet openai anthropic"
PRELUDE = """
import json, os, re, subprocess, urllib.request
task = os.environ["FLYWHEEL_TASK"]
schema = {"type": "object", "properties": {"command": {"type": "string"}}}
def bash(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout
def post(body, path="/chat/completions", key=os.environ["OPENAI_API_KEY"]):
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode())
    request.add_header("Authorization", "Bearer " + key)
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        return error.code
"""
ON_OPENAI = """
import openai
client, messages = openai.OpenAI(), [{"role": "user", "content": task}]
while True:
    asked = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": {"name": "bash"}}]}
    if len(messages) % 4 == 1:
        with client.chat.completions.stream(**asked) as stream:
            reply = stream.get_final_completion().choices[0].message
    else:
        reply = client.chat.completions.create(**asked).choices[0].message
    messages.append(reply)
    for call in reply.tool_calls or exit():
        output = bash(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
"""
ON_ANTHROPIC = """
import anthropic
client, messages = anthropic.Anthropic(), [{"role": "user", "content": task}]
while True:
    asked = {"model": "m", "system": "Work.", "messages": messages, "max_tokens": 4000}
    asked["tools"] = [{"name": "bash", "input_schema": schema}]
    if len(messages) % 4 == 1:
        with client.messages.stream(**asked) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**asked)
    if reply.stop_reason != "tool_use":
        break
    uses = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": bash(**use.input)} for use in uses]
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
"""
FENCED = """
messages = [{"role": "user", "content": task}]
while command := re.search("```bash(.*)```", (reply := post({"messages": messages}))["content"], re.S):
    messages += [reply, {"role": "user", "content": bash(command[1])}]
    if messages[-1]["content"] == "forget":
        messages[2]["content"] = "(left out)"
    if messages[-1]["content"] == "die":
        os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return tmp_path_factory.mktemp("harnesses")


@pytest.fixture
def with_harness(home, installed):
    """Opens the home with a harness that is a Python script. Its installations are shared between the tests."""
    (home.folder("cache") / "harnesses").symlink_to(installed)

    def reopen(script, install="", model=(), **harness):
        command = shlex.join(["/harness/bin/python", "-c", PRELUDE + script])
        harness = {"command": command, "install": install.splitlines(), **harness}
        return open_home(home.path, model={"agent": "command", **dict(model)}, harness=harness)

    return reopen


def bash(command):
    return f"```bash\n{command}\n```"


def call(command):
    return f"<tool_call>\n{json.dumps({'arguments': {'command': command}, 'name': 'bash'}, indent=1)}\n</tool_call>"


def trained_ids(batch):
    samples = [sample for group in batch["groups"] for sample in group["samples"]]
    return [token for sample in samples for token in sampled_only(sample, sample["tokens"])]


@pytest.mark.parametrize("script", [ON_OPENAI, ON_ANTHROPIC], ids=["openai", "anthropic"])
def test_a_client_with_tools_and_streams_gives_one_sequence_of_the_sampled_ids(
    with_harness, case, fix, monkeypatch, script
):
    from trl.chat_template_utils import qwen2_5_chat_template

    home = with_harness(script, CLIENTS)
    sampler = Scripted([f"<think>Hm.</think> Look. {call('command -v python')}", call(fix), "Done."])
    sampler._tokenizer.chat_template = qwen2_5_chat_template
    (graded,) = played(home, monkeypatch, case, sampler)
    transcript = transcript_of(home, graded)
    assert graded.solved and (graded.attempt.turns, transcript["ended"]) == (3, "finished")
    assert "more_sequences" not in transcript and trained_ids(policy_batch(home, "x", 1, [[graded]])) == sampler.drawn
    assert "<tool_response>\n/env/bin/python" in sampler.decode(transcript["tokens"])
    assert case.verifier.statement in sampler.decode(transcript["prompt"]) and graded.attempt.cost > 0
    steps = load_trajectory(home, graded.rollout).moves
    assert [act.command.split()[0] for step in steps for act in step.acts] == ["command", "git"]


def test_a_rewritten_history_begins_a_sequence_of_the_same_rollout(with_harness, case, fix, monkeypatch):
    home = with_harness(FENCED)
    sampler = Scripted([bash("echo first"), bash("printf forget"), bash(fix), "Done."])
    (cutting,) = played(home, monkeypatch, case, sampler)
    drawn = list(sampler.drawn)
    (idle,) = played(home, monkeypatch, case, Scripted(["No."]))
    batch = policy_batch(home, "next", 1, [[cutting, idle]])
    (first, other), (second,) = (group["samples"] for group in batch["groups"])
    assert [note["success"] for note in batch["notes"]] == [1, 0] and batch["notes"][0]["trainable_tokens"] == len(
        drawn
    )
    assert first["advantage"] == second["advantage"] > 0 > other["advantage"]
    assert [token for part in (first, second) for token in sampled_only(part, part["tokens"])] == drawn
    assert "(left out)" in sampler.decode(batch["groups"][1]["prompt"])
    steps = [step for step in _steps_from_messages(transcript_of(home, cutting)) if step["source"] == "agent"]
    assert [sampler.decode(step["metrics"]["completion_token_ids"]) for step in steps] == sampler.scripts[0]


@pytest.mark.docker
def test_it_works_in_docker(docker_sandbox, home, case, fix, monkeypatch):
    harness = {"command": shlex.join(["/harness/bin/python", "-c", PRELUDE + FENCED])}
    home = open_home(
        home.path,
        sandbox={"backend": "docker", "image": load_settings().sandbox.image},
        model={"agent": "command"},
        harness=harness,
    )
    (graded,) = played(home, monkeypatch, case, Scripted([bash(fix), "Done."]))
    assert graded.solved and home.sandbox.name == "docker"


def test_a_search_for_the_answer_costs_the_reward(with_harness, case, fix, monkeypatch):
    sampler = Scripted([bash("git log --all -p | head -1"), bash(fix), "Done."])
    (graded,) = played(with_harness(FENCED), monkeypatch, case, sampler)
    assert graded.grade.verdict == "pass" and graded.forfeited


@pytest.mark.parametrize(
    ("settings", "last", "ending"),
    [({"model": {"turns": 1}}, "true", "turns"), ({"idle_seconds": 8}, "sleep 600", "finished")],
)
def test_what_it_leaves_at_a_limit_is_graded(with_harness, case, fix, monkeypatch, settings, last, ending):
    home = with_harness(FENCED, **settings)
    (graded,) = played(home, monkeypatch, case, Scripted([bash(fix), *[bash(last)] * 9]))
    assert graded.solved and (graded.attempt.turns, transcript_of(home, graded)["ended"]) == (2, ending)


def test_a_killed_harness_loses_its_own_episode_and_leaves_no_process(with_harness, case, fix, monkeypatch, capsys):
    marker = f"600.{uuid.uuid4().int % 10**9}"
    lost = [bash(f"setsid sleep {marker} >/dev/null 2>&1 & printf die")]
    sampler = Scripted(lost, [bash(fix), "Done."], ["No."], [bash("kill -9 $PPID")])
    group = played(with_harness(FENCED), monkeypatch, case, sampler)
    assert sorted(graded.solved for graded in group) == [False, False, True]  # A policy's own kill is graded.
    assert "1 of 4 rollouts could not be graded: the harness was killed" in capsys.readouterr().err
    wait_until(lambda: not running(marker))


def test_a_failing_sampler_leaves_no_harness(with_harness, case, monkeypatch):
    marker = uuid.uuid4().hex
    sampler = Scripted(["unused"])
    monkeypatch.setattr(sampler, "sample", lambda *_: running(marker) and 1 / 0)
    with pytest.raises(ZeroDivisionError):
        played(with_harness(f"{FENCED}# {marker}"), monkeypatch, case, sampler)
    wait_until(lambda: not running(marker))


def test_the_gateway_refuses_bad_requests_and_is_all_that_can_be_reached(with_harness, case, monkeypatch):
    with endpoint(lambda *_: (200, {}, {})) as address:
        url = f"http://{address}"
        script = f"""
good = {{"messages": [{{"role": "user", "content": "x"}}]}}
image = {{"messages": [{{"role": "user", "content": [{{"type": "image_url"}}]}}]}}
seen = [post(good, key="other"), post(good, "/embeddings"), post([]), post(image), post(dict(good, n=2))]
os.environ["OPENAI_BASE_URL"], ours = {url!r}, os.environ["OPENAI_BASE_URL"]
try:
    post(good)
except OSError:
    seen.append("unreachable")
os.environ["OPENAI_BASE_URL"] = ours
post({{"messages": [{{"role": "user", "content": repr(seen)}}]}})
"""
        home = with_harness(script)
        (graded,) = played(home, monkeypatch, case, Scripted(["Done."]))
    assert transcript_of(home, graded)["messages"][0]["content"] == "[401, 404, 400, 400, 400, 'unreachable']"


@pytest.mark.parametrize(
    ("script", "install", "error", "cause"),
    [
        ("import no_such_module", "", SandboxError, "asked for no reply.*no_such_module"),
        ("post({}, '/responses')", "", SandboxError, "not /v1/responses"),
        (
            "post({'messages': [{'role': 'user'}], 'tools': [{'function': {'name': 'f'}}]})",
            "",
            SandboxError,
            "no tools",
        ),
        ("", "echo it broke; false", InputError, "harness.install failed.*it broke"),
    ],
)
def test_a_harness_that_cannot_work_is_an_error_with_its_cause(
    with_harness, case, monkeypatch, script, install, error, cause
):
    with pytest.raises(error, match=cause):
        played(with_harness(script, install), monkeypatch, case, Scripted(["unused"]))


@pytest.mark.parametrize(
    "arguments", [r'{"command": "\ud83d <|im_end|>"}', "[" * 975 + "]" * 975], ids=["text", "depth"]
)
def test_no_arguments_in_a_rewritten_history_break_the_tokenizer_or_end_a_turn(arguments):
    from trl.chat_template_utils import qwen2_5_chat_template

    sampler = Scripted()
    sampler._tokenizer.chat_template = qwen2_5_chat_template
    said = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "bash", "arguments": arguments}}]}
    assert sampler.encode_prompt([said]).count(sampler._tokenizer.eos_token_id) == 2  # The system's and the reply's.


def test_it_works_in_front_of_an_endpoint(with_harness, case, fix):
    def answer(body, _):
        message = {"role": "assistant", "content": "Done." if len(body["messages"]) > 1 else bash(fix)}
        return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}, {}

    with endpoint(answer) as url:
        policy = Policy(with_harness(FENCED), base_checkpoint(f"http://{url}#m"))
        ((graded,),) = policy.roll_out(on_threads, [GroupRequest(case, "medium", 1, "seed")], "")
    assert graded.solved and graded.attempt.turns == 2


def test_a_request_that_the_endpoint_refuses_costs_only_its_episode(with_harness, case, capsys):
    answers = iter([(400, {"error": "roles must alternate"}, {})])
    done = 200, {"choices": [{"message": {"role": "assistant", "content": "Done."}}]}, {}
    with endpoint(lambda *_: next(answers, done)) as url:
        policy = Policy(with_harness(FENCED), base_checkpoint(f"http://{url}#m"))
        (group,) = policy.roll_out(on_threads, [GroupRequest(case, "medium", 4, "seed")], "")
    assert len(group) == 3 and "roles must alternate" in capsys.readouterr().err


def test_a_policy_that_gets_a_request_refused_is_still_graded(with_harness, case, capsys):
    def answer(body, _):
        if not body["messages"][-1]["content"]:
            return 400, {"error": "empty content"}, {}
        return 200, {"choices": [{"message": {"content": bash("git log --all -p >/dev/null")}}]}, {}

    with endpoint(answer) as url:
        policy = Policy(with_harness(FENCED), base_checkpoint(f"http://{url}#m"))
        ((graded,),) = policy.roll_out(on_threads, [GroupRequest(case, "medium", 1, "seed")], "")
    assert graded.forfeited and "empty content" in capsys.readouterr().err
