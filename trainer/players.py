"""Which agent a model plays as, and what it is told."""

from typing import NamedTuple

from swe_flywheel.environments.patches import apply_patch
from swe_flywheel.environments.trees import changes_between
from swe_flywheel.environments.workspaces import gold_tree, starting_tree
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings import AgentKind, Hint, ModelSettings
from swe_flywheel.trainer.agent import CAPABLE_PARAMETERS, Agent
from swe_flywheel.trainer.edit_agents import EditAndRetry, SingleTurn
from swe_flywheel.trainer.episodes import Player
from swe_flywheel.trainer.shell_agent import ShellAgent
from swe_flywheel.trainer.tokens import Sampler
from swe_flywheel.verifiers.cases import Case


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


def player_for(home: Home, case: Case, setup: Setup) -> Player:
    if setup.agent == "shell":
        return ShellAgent(home, case)
    agent = edit_agent(home, case, setup)
    return EditAndRetry(home, case, agent, setup.hint) if setup.agent == "retry" else SingleTurn(agent, setup.hint)


def edit_agent(home: Home, case: Case, setup: Setup) -> Agent:
    start, gold = starting_tree(home, case.task), gold_tree(home, case.task)
    overlays, roles = case.task.overlays, case.roles(home)
    reference = apply_patch(start, home.blobs.get(case.task.gold_patch)) if overlays else start
    asked = {path for overlay in overlays if overlay.name == "changelog" for path in overlay.paths}
    extras = {p: f for p, f in changes_between(start, reference).items() if f and (p in asked or roles.is_test(p))}
    # The line hint shows the symptom in place of the statement, so the requirements go with it.
    symptom = "\n".join([case.verifier.symptom, *(overlay.requirement for overlay in overlays)])
    return Agent(start, gold, case.verifier.statement, symptom, setup.hint, setup.context, extras)
