"""The agents, in real sandboxes, with models that follow a script."""

import json
import random
import time

import pytest

from swe_flywheel.environments.execution.agent_shell import Shell
from swe_flywheel.infra.errors import FlywheelError, InputError, SandboxError
from swe_flywheel.infra.parallel.fanout import on_threads
from swe_flywheel.trainer.agents.edit import shown_examples
from swe_flywheel.trainer.agents.episode import as_group
from swe_flywheel.trainer.agents.factory import Setup, edit_agent, player_for
from swe_flywheel.trainer.checkpoints.registry import base_checkpoint, resolve_model
from swe_flywheel.trainer.modeling.packing import sampled_only
from swe_flywheel.trainer.rl import rollouts as policy
from swe_flywheel.trainer.rl.batches import policy_batch
from swe_flywheel.verifiers.grading.cases import active_cases
from tests.helpers import open_home
from tests.trainer.scripted import Scripted, endpoint, played, record_of


@pytest.fixture
def case(home):
    cases = active_cases(home.store, "default")
    return next(one for one in cases if one.task.kind == "mutation" and shown_examples(one))


@pytest.fixture
def fix(home, case):
    return f"git apply <<'END'\n{home.blobs.get(case.task.gold_patch).decode()}END"


def bash(command):
    return f"```bash\n{command}\n```"


def with_model(home, **model):
    return open_home(home.path, model=model)


def test_a_shell_agent_trains_on_the_ids_that_it_sampled_and_no_others(home, case, fix, monkeypatch):
    home = with_model(home, agent="shell", output_characters=200)
    sampler = Scripted([bash("seq 5000; echo kept > notes; exit 3"), bash(f"cat notes; rm notes; {fix}"), "Done."])
    (one,) = played(home, monkeypatch, case, sampler)
    record = record_of(home, one)
    first, second = (message["content"] for message in record["messages"][3:6:2])
    assert one.solved and (one.attempt.turns, record["ended"]) == (3, "finished")
    assert first.startswith("Exit status 3\n1\n2") and first.endswith("5000") and len(first) < 260
    assert second == "Exit status 0\nkept"
    batch = policy_batch(home, "next", 1, [[one]])
    (sample,) = batch["groups"][0]["samples"]
    assert sampled_only(sample, sample["tokens"]) == sampler.drawn and 0 in sample["mask"]
    assert batch["notes"][0]["trainable_tokens"] == len(sampler.drawn) == len(sample["logprobs"])
    assert record["input_tokens"] > 3 * len(record["prompt"]) and record["seconds"] > 0


@pytest.mark.parametrize(
    ("model", "ending"),
    [({"turns": 1}, "turns"), ({"output_tokens": 300}, "tokens"), ({"context_tokens": 1200}, "context")],
)
def test_what_an_agent_leaves_at_a_limit_is_graded(home, case, fix, monkeypatch, model, ending):
    home = with_model(home, agent="shell", **model)
    (one,) = played(home, monkeypatch, case, Scripted([bash(fix), *[bash("seq 9000 # " + "a " * 40)] * 40]))
    record = record_of(home, one)
    assert one.solved and record["ended"] == ending and record["mask"][-1] == 1
    assert len(record["prompt"] + record["tokens"]) <= model.get("context_tokens", 8192)


def test_a_command_that_never_ends_is_stopped_and_a_search_for_the_answer_costs_the_reward(
    home, case, fix, monkeypatch
):
    home = with_model(home, agent="shell", command_seconds=5)
    scripts = [bash("yes"), bash(fix), "Done."], [bash("git log --all -p"), bash(fix), "Done."]
    endless, digging = played(home, monkeypatch, case, Scripted(*scripts))
    assert endless.solved and record_of(home, endless)["messages"][3]["content"].startswith("Stopped at the limit")
    assert digging.grade.verdict == "pass" and not digging.solved
    assert [note["success"] for note in policy_batch(home, "next", 1, [[endless, digging]])["notes"]] == [1, 0]


def test_a_sandbox_that_does_not_start_is_retried_and_never_scored(home, case, monkeypatch, capsys):
    real, tries = Shell.run, []

    def run(self, work, command, seconds):
        tries.append(command)
        if command == "never" or (command == "true" and tries.count(command) == 1):
            raise SandboxError("no namespace")
        return real(self, work, command, seconds)

    monkeypatch.setattr(Shell, "run", run)
    home, scripts = with_model(home, agent="shell"), [[bash("never")], [bash("true"), "Done."], ["Yes."], ["No."]]
    assert [one.attempt.turns for one in played(home, monkeypatch, case, Scripted(*scripts))] == [2, 1, 1]
    assert "1 of 4 rollouts" in capsys.readouterr().err
    with pytest.raises(SandboxError, match="1 of 1 rollouts"):
        played(home, monkeypatch, case, Scripted([bash("never"), "Done."]))
    monkeypatch.setattr(Shell, "run", real)
    assert played(home, monkeypatch, case, Scripted([bash("never"), "Done."]))[0].attempt.turns == 2


def test_a_small_model_chooses_whether_to_check_and_pays_for_it(home, case, monkeypatch):
    agent = edit_agent(home, case, Setup("retry", "line", 8192))
    right, wrong = agent.gold_reply(), agent.idle_reply()
    scripts = [right], [f"{right}\nCHECK"], [f"{wrong}\nCHECK", right], ["pass"], ["(\nCHECK"] * 9
    group = played(home, monkeypatch, case, Scripted(*scripts), "max")
    assert [(one.solved, one.attempt.turns) for one in group] == [
        (True, 1),
        (True, 1),
        (True, 2),
        (False, 1),
        (False, 5),
    ]
    assert group[0].attempt.cost < group[1].attempt.cost and group[0].attempt.cost < group[2].attempt.cost
    assert record_of(home, group[2])["messages"][3]["content"].endswith("Try again. Checks: 3")
    for effort, share, turns in (("medium", 0.5, 1), ("medium", 1, 2), ("high", 1, 3), ("max", 2, 9)):
        assert played(home, monkeypatch, case, Scripted(scripts[-1]), effort, share)[0].attempt.turns == turns


@pytest.mark.parametrize("setup", [Setup("retry", "line", 8192), Setup("shell", "none", 8192)])
def test_every_lesson_solves_its_task_and_a_failed_try_is_not_taught(home, case, monkeypatch, setup):
    home = with_model(home, agent=setup.agent)
    player = player_for(home, case, setup)
    lessons = {repr(one): one for seed in range(12) for one in [player.lesson("max", random.Random(seed))]}
    assert len(lessons) > 2 or setup.agent == "shell"
    for lesson in lessons.values():
        sampler = Scripted([step.reply for step in lesson])
        (one,) = played(home, monkeypatch, case, sampler, "max")
        assert one.solved and record_of(home, one)["messages"][3:4] == list(lesson[0].answers)
        (sample,) = as_group(sampler, player.brief("max"), lesson)["samples"]
        assert sampler.decode(sampled_only(sample, sample["tokens"])) == "".join(s.reply for s in lesson if s.taught)


def at_endpoint(home, case, address, samples=1, **settings):
    home = open_home(home.path, model={"actions": "tools"}, cost={"usd_per_hour": 0}, endpoint=settings)
    order = policy.GroupRequest(case, "medium", samples, "seed")
    return policy.Policy(home, resolve_model(home, f"http://{address}/v1#big")).roll_out(on_threads, [order], "")[0]


def said(**message):
    return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}, {}


def test_an_endpoint_calls_tools_at_its_prices_and_is_retried_when_it_says_so(home, case, fix, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": fix})}}
    answers, seen = [(429, {}, {"Retry-After": "1"}), said(content=None, tool_calls=[call]), said(content="Done.")], []

    def answer(body, headers):
        seen.append((time.monotonic(), body, headers["Authorization"]))
        return answers.pop(0)

    with endpoint(answer) as address:
        (one,) = at_endpoint(home, case, address, usd_per_million_input=2, usd_per_million_output=100)
    assert one.solved and one.attempt.agent == "shell" and one.attempt.cost == pytest.approx(0.006)
    assert seen[1][0] - seen[0][0] >= 1 and {key for *_, key in seen} == {"Bearer sk-secret"}
    assert seen[2][1]["model"] == "big" and seen[2][1]["tools"][0]["function"]["name"] == "bash"
    assert seen[2][1]["messages"][2:] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Exit status 0", "tool_call_id": "c1"},
    ]


def test_an_endpoints_rate_limit_full_context_and_refusal(home, case, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    began = time.monotonic()
    with endpoint(lambda *_: (400, {"error": {"code": "context_length_exceeded"}}, {})) as address:
        group = at_endpoint(home, case, address, samples=4, requests_per_minute=120)
    assert time.monotonic() - began >= 1.5
    assert {(one.grade.verdict, record_of(home, one)["ended"]) for one in group} == {("fail", "context")}
    with (
        endpoint(lambda *_: (401, {"error": "sk-secret is wrong"}, {})) as address,
        pytest.raises(FlywheelError, match=r"status 401: .*\.\.\. is wrong"),
    ):
        at_endpoint(home, case, address)
    for address in ("https://me:secret@host/v1", "https://host/v1?key=secret", "ftp://host"):
        with pytest.raises(InputError, match="key_variable"):
            resolve_model(home, address)
    assert resolve_model(home, "http://127.0.0.1:1/v1#a") != base_checkpoint("http://127.0.0.1:1/v1#b")
