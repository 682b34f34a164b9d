"""The shell agent, in real sandboxes, with a model that follows a script."""

import pytest

from swe_flywheel.environments.execution.agent_shell import Shell
from swe_flywheel.infra.errors import SandboxError
from swe_flywheel.trainer.modeling.packing import sampled_only
from swe_flywheel.trainer.rl.batches import policy_batch
from tests.helpers import open_home
from tests.trainer.scripted import Scripted, played, transcript_of

pytestmark = pytest.mark.slow


def bash(command):
    return f"```bash\n{command}\n```"


def with_shell(home, **model):
    return open_home(home.path, model={"agent": "shell", **model})


def test_the_shell_lasts_between_commands_and_long_output_is_shortened(home, case, fix, monkeypatch):
    home = with_shell(home, output_characters=200)
    script = [bash("seq 5000; cd /tmp; echo kept > notes; exit 3"), bash(f"cat notes; cd /work; {fix}"), "Done."]
    (graded,) = played(home, monkeypatch, case, Scripted(script))
    transcript = transcript_of(home, graded)
    first, second = (message["content"] for message in transcript["messages"][3:6:2])
    assert graded.solved and (graded.attempt.turns, transcript["ended"]) == (3, "finished")
    assert first.startswith("Exit status 3\n1\n2") and first.endswith("5000") and len(first) < 260
    assert second == "Exit status 0\nkept"
    assert transcript["input_tokens"] > 3 * len(transcript["prompt"]) and transcript["seconds"] > 0


def test_it_trains_on_the_ids_that_it_sampled_and_no_others(home, case, monkeypatch):
    home = with_shell(home)
    sampler = Scripted([bash("echo output"), "Done."])
    batch = policy_batch(home, "next", 1, [played(home, monkeypatch, case, sampler)])
    (sample,) = batch["groups"][0]["samples"]
    assert sampled_only(sample, sample["tokens"]) == sampler.drawn and 0 in sample["mask"]
    assert batch["notes"][0]["trainable_tokens"] == len(sampler.drawn) == len(sample["logprobs"])


@pytest.mark.parametrize(
    ("model", "ending"),
    [({"turns": 1}, "turns"), ({"output_tokens": 300}, "tokens"), ({"context_tokens": 1200}, "context")],
)
def test_what_it_leaves_at_a_limit_is_graded(home, case, fix, monkeypatch, model, ending):
    home = with_shell(home, **model)
    (graded,) = played(home, monkeypatch, case, Scripted([bash(fix), *[bash("seq 9000 # " + "a " * 40)] * 40]))
    transcript = transcript_of(home, graded)
    assert graded.solved and transcript["ended"] == ending and transcript["mask"][-1] == 1
    assert len(transcript["prompt"] + transcript["tokens"]) <= model.get("context_tokens", 8192)


def test_a_command_that_never_ends_is_stopped(home, case, fix, monkeypatch):
    home = with_shell(home, command_seconds=5)
    (graded,) = played(home, monkeypatch, case, Scripted([bash("yes"), bash(fix), "Done."]))
    assert graded.solved and transcript_of(home, graded)["messages"][3]["content"].startswith("Stopped at the limit")


def test_a_search_for_the_answer_costs_the_reward(home, case, fix, monkeypatch):
    home = with_shell(home)
    scripts = [bash(fix), "Done."], [bash("git log --all -p"), bash(fix), "Done."]
    honest, searching = played(home, monkeypatch, case, Scripted(*scripts))
    assert searching.grade.verdict == "pass" and searching.forfeited and not searching.solved
    assert [note["success"] for note in policy_batch(home, "next", 1, [[honest, searching]])["notes"]] == [1, 0]


def test_a_sandbox_that_does_not_start_is_retried_and_never_scored(home, case, monkeypatch, capsys):
    real_run, commands = Shell.run, []

    def failing_run(self, command, seconds):
        commands.append(command)
        if command == "never" or (command == "true" and commands.count(command) == 1):
            raise SandboxError("no namespace")
        return real_run(self, command, seconds)

    monkeypatch.setattr(Shell, "run", failing_run)
    home = with_shell(home)
    scripts = [bash("never")], [bash("true"), "Done."], ["Yes."], ["No."]
    assert [graded.attempt.turns for graded in played(home, monkeypatch, case, Scripted(*scripts))] == [2, 1, 1]
    assert "1 of 4 rollouts" in capsys.readouterr().err
    with pytest.raises(SandboxError, match="1 of 1 rollouts"):
        played(home, monkeypatch, case, Scripted([bash("never"), "Done."]))
    monkeypatch.setattr(Shell, "run", real_run)
    assert played(home, monkeypatch, case, Scripted([bash("never"), "Done."]))[0].attempt.turns == 2


def test_an_episode_whose_sandbox_is_lost_is_an_error_and_every_shell_is_closed(home, case, fix, monkeypatch):
    real_run, shells = Shell.run, set()

    def losing_run(self, command, seconds):
        shells.add(self)
        result = real_run(self, command, seconds)
        if command == "doomed":
            self._session._connection.abort()
        return result

    monkeypatch.setattr(Shell, "run", losing_run)
    scripts = [bash("doomed"), "Done."], *[[bash(fix), "Done."]] * 3
    assert [graded.solved for graded in played(with_shell(home), monkeypatch, case, Scripted(*scripts))] == [True] * 3
    assert len(shells) == 4
    for shell in shells:
        with pytest.raises(SandboxError, match="has ended"):
            shell.diff()


@pytest.mark.parametrize("template", ["qwen3_chat_template", "qwen3_5_think_chat_template"])
def test_a_reply_that_is_cut_off_in_a_thought_runs_nothing_and_does_not_finish(home, case, monkeypatch, template):
    from trl import chat_template_utils

    opening = "<think>" if template == "qwen3_chat_template" else ""  # The other template writes that itself.
    sampler = Scripted([f"{opening}I could try\n```bash\ntouch thought\n```\n{'but ' * 300}"])
    sampler._tokenizer.chat_template = getattr(chat_template_utils, template)
    sampler.sample = lambda requests, _: (
        [sampler._completion(sampler.scripts[0][0], request.budget)] for request in requests
    )
    home = open_home(home.path, model={"agent": "shell", "output_tokens": 100})
    (graded,) = played(home, monkeypatch, case, sampler)
    transcript = transcript_of(home, graded)
    assert (transcript["ended"], transcript["turns"], graded.rollout.trajectory) == ("tokens", 2, None)
    assert "cut off" in transcript["messages"][3]["content"]
