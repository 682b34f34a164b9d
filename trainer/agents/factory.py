"""Which agent a model plays as, and what it is told."""

from typing import NamedTuple

from swe_flywheel.environments.execution.checkout import gold_tree, starting_tree
from swe_flywheel.environments.files.trees import changes_between
from swe_flywheel.environments.patches.unified_diff import apply_patch
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import AgentKind, Hint, ModelSettings
from swe_flywheel.trainer.agents.edit import EditAndRetry, SingleTurn
from swe_flywheel.trainer.agents.edit_prompt import CAPABLE_PARAMETERS, EditPrompt
from swe_flywheel.trainer.agents.episode import Agent
from swe_flywheel.trainer.agents.shell import ShellAgent
from swe_flywheel.trainer.sampling.protocol import Sampler
from swe_flywheel.verifiers.grading.cases import Case


class Setup(NamedTuple):
    agent: AgentKind
    hint: Hint
    context: int


def choose_setup(settings: ModelSettings, sampler: Sampler) -> Setup:
    small = sampler.parameters < CAPABLE_PARAMETERS
    hint: Hint = settings.hint if settings.hint != "auto" else "line" if small and settings.agent != "shell" else "none"
    agent: AgentKind = settings.agent if settings.agent != "auto" else "retry" if small or hint != "none" else "shell"
    context = settings.longest_context if agent == "shell" else settings.context_tokens
    return Setup(agent, hint, min(context, sampler.context_tokens))


def player_for(home: Home, case: Case, setup: Setup) -> Agent:
    if setup.agent == "shell":
        return ShellAgent(home, case)
    agent = edit_agent(home, case, setup)
    return EditAndRetry(home, case, agent, setup.hint) if setup.agent == "retry" else SingleTurn(agent, setup.hint)


def edit_agent(home: Home, case: Case, setup: Setup) -> EditPrompt:
    start, gold = starting_tree(home, case.task), gold_tree(home, case.task)
    overlays, roles = case.task.overlays, case.roles(home)
    reference = apply_patch(start, home.blobs.get(case.task.gold_patch)) if overlays else start
    asked = {path for overlay in overlays if overlay.name == "changelog" for path in overlay.paths}
    extras = {p: f for p, f in changes_between(start, reference).items() if f and (p in asked or roles.is_test(p))}
    # The line hint shows the symptom in place of the statement, so the requirements go with it.
    symptom = "\n".join([case.verifier.symptom, *(overlay.requirement for overlay in overlays)])
    return EditPrompt(start, gold, case.verifier.statement, symptom, setup.hint, setup.context, extras)
