"""The single-turn prompt that other trainers get for a task. `patch_extraction` reads their replies."""

from swe_flywheel.environments.execution.checkout import starting_tree
from swe_flywheel.infra.home import Home
from swe_flywheel.trainer.agents.edit_formats import APPEND_INSTRUCTION
from swe_flywheel.trainer.agents.edit_prompt import EditPrompt
from swe_flywheel.verifiers.grading.cases import Case


def single_turn_prompt(home: Home, case: Case, context_tokens: int) -> str:
    """Return a prompt with the statement, as much code as fits, and the form of the answer. Gold is never read."""
    start = starting_tree(home, case.task)
    prompt = EditPrompt(start, start, case.verifier.statement, case.verifier.symptom, "none", context_tokens)
    _, request = prompt.messages("medium")
    return f"{request['content']}\n\n{APPEND_INSTRUCTION}"
