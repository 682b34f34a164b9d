"""The model that helps mining to propose bugs and rewrite statements: an endpoint, or one of our checkpoints."""

from collections.abc import Sequence

from swe_flywheel.infra.clients.chat import Chat, Endpoint, Messages
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.sections import Kind
from swe_flywheel.trainer.agents.edit_prompt import CAPABLE_PARAMETERS
from swe_flywheel.trainer.checkpoints.registry import resolve_model, weights_folder
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.sampling.factory import open_sampler
from swe_flywheel.trainer.sampling.protocol import Request, text_messages


def open_assistant(home: Home, kinds: Sequence[Kind], current: Checkpoint | None = None) -> Chat | None:
    """Open the model of `[assistant]`, or return None if mining these kinds of task needs none.

    If the settings name no model, it is `current`, or else the home's default model.
    """
    settings = home.settings.assistant
    if "proposed" not in kinds and not settings.rewrite_statements:
        return None
    if settings.url:
        return Endpoint(settings)
    if current and not settings.name:
        return CheckpointChat(home, current)
    return CheckpointChat(home, resolve_model(home, settings.name))


class CheckpointChat:
    """A `Chat` that samples its replies from one of our checkpoints."""

    def __init__(self, home: Home, checkpoint: Checkpoint) -> None:
        self._sampler = open_sampler(checkpoint.model, home)
        self._weights = weights_folder(home, checkpoint)
        self.name = checkpoint.id
        self.capable = self._sampler.parameters >= CAPABLE_PARAMETERS

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        """Sample a reply of at most `budget` tokens. It is empty if the prompt fills the context."""
        conversation = text_messages(messages)
        prompt = self._sampler.encode_prompt(conversation)
        budget = min(budget, self._sampler.context_tokens - len(prompt))
        if budget < 1:
            return ""
        self._sampler.load(self._weights)
        (completion,) = next(self._sampler.sample([Request(prompt, [seed], budget, conversation)], 1.0))
        return completion.text
