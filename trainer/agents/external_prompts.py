"""One-turn prompts for other trainers."""

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.agents.edit_formats import APPENDING
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt
from swe_flywheel.verifiers.grading.cases import Case


def prompt_for(home: Home, case: Case, context_tokens: int) -> str:
    """The statement, the code that fits, and the form of the answer. It is made without a look at gold."""
    start, verifier = starting_tree(home, case.task), case.verifier
    agent = EditPrompt(start, start, verifier.statement, verifier.symptom, "none", context_tokens)
    return f"{agent.messages('medium')[-1]['content']}\n\n{APPENDING}"
