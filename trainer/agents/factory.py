"""Choosing the agent and the hint that suit a model, and making that agent for a task."""

from typing import NamedTuple

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import Tree
from swe_flywheel.environments.guest.rules.trees import changes_between
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.training import SHELL_AGENTS, AgentKind, Hint, ModelSettings
from swe_flywheel.trainer.agents.edit import RetryAgent, SingleTurnAgent
from swe_flywheel.trainer.agents.edit_prompt import CAPABLE_PARAMETERS, EditPrompt
from swe_flywheel.trainer.agents.episode import Agent
from swe_flywheel.trainer.agents.harness.agent import HarnessAgent
from swe_flywheel.trainer.agents.shell import ShellAgent
from swe_flywheel.trainer.sampling.protocol import Sampler
from swe_flywheel.verifiers.grading.cases import Case


class AgentSetup(NamedTuple):
    """How a model works on tasks, with every `auto` resolved. Rollout ids hash these fields, in this order."""

    agent: AgentKind
    hint: Hint
    context: int
    """In tokens."""


def choose_setup(settings: ModelSettings, sampler: Sampler) -> AgentSetup:
    """Resolve the `auto` settings: a small model edits a line that it is shown, and a large one gets a shell."""
    is_small = sampler.parameters < CAPABLE_PARAMETERS
    default_hint: Hint = "line" if is_small and settings.agent not in SHELL_AGENTS else "none"
    hint = default_hint if settings.hint == "auto" else settings.hint
    default_agent: AgentKind = "retry" if is_small or hint != "none" else "shell"
    agent = default_agent if settings.agent == "auto" else settings.agent
    context = settings.longest_context if agent in SHELL_AGENTS else settings.context_tokens
    return AgentSetup(agent, hint, min(context, sampler.context_tokens))


def make_agent(home: Home, case: Case, setup: AgentSetup) -> Agent:
    """Make the agent that `setup` names, for one task."""
    if setup.agent == "shell":
        return ShellAgent(home, case)
    if setup.agent == "command":
        return HarnessAgent(home, case)
    prompt = make_edit_prompt(home, case, setup)
    if setup.agent == "retry":
        return RetryAgent(home, case, prompt, setup.hint)
    return SingleTurnAgent(prompt, setup.hint)


def make_edit_prompt(home: Home, case: Case, setup: AgentSetup) -> EditPrompt:
    """Make a task's prompt for the editing agents."""
    start = starting_tree(home, case.task)
    gold = gold_tree(home, case.task)
    # The line hint shows the symptom in place of the statement, so the overlays' requirements are added to it.
    symptom = "\n".join([case.verifier.symptom, *(overlay.requirement for overlay in case.task.overlays)])
    extras = _files_for_overlays(home, case, start)
    return EditPrompt(start, gold, case.verifier.statement, symptom, setup.hint, setup.context, extras)


def _files_for_overlays(home: Home, case: Case, start: Tree) -> Tree:
    """Return the test and changelog files that the gold patch writes to meet the task's overlays."""
    overlays = case.task.overlays
    if not overlays:
        return {}
    roles = case.roles(home)
    changelogs = {path for overlay in overlays if overlay.name == "changelog" for path in overlay.paths}
    changes = changes_between(start, apply_patch(start, home.blobs.get(case.task.gold_patch)))
    return {path: file for path, file in changes.items() if file and (path in changelogs or roles.is_test(path))}
