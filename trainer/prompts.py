"""One-turn prompts for other trainers."""

from swe_flywheel.environments.workspaces import starting_tree
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.agent import Agent
from swe_flywheel.trainer.edits import APPENDING
from swe_flywheel.verifiers.cases import Case


def prompt_for(home: Home, case: Case, context_tokens: int) -> str:
    """The statement, the code that fits, and the form of the answer. It is made without a look at gold."""
    start, verifier = starting_tree(home, case.task), case.verifier
    agent = Agent(start, start, verifier.statement, verifier.symptom, "none", context_tokens)
    return f"{agent.messages('medium')[-1]['content']}\n\n{APPENDING}"
