"""The model that helps to mine: an endpoint, or one of our checkpoints."""

from collections.abc import Sequence

from swe_flywheel.infra.clients.chat import Chat, Endpoint, Messages
from swe_flywheel.infra.home import Home
from swe_flywheel.infra.settings.schema import Kind
from swe_flywheel.trainer.agents.edit_prompt import CAPABLE_PARAMETERS
from swe_flywheel.trainer.checkpoints.registry import adapter_folder, resolve_model
from swe_flywheel.trainer.records import Checkpoint
from swe_flywheel.trainer.sampling.factory import open_sampler
from swe_flywheel.trainer.sampling.protocol import Request


def open_assistant(home: Home, kinds: Sequence[Kind], current: Checkpoint | None = None) -> Chat | None:
    """None if nothing needs one."""
    settings = home.settings.assistant
    if "proposed" not in kinds and not settings.rewrite_statements:
        return None
    if settings.url:
        return Endpoint(settings)
    return CheckpointChat(home, current if current and not settings.name else resolve_model(home, settings.name))


class CheckpointChat:
    def __init__(self, home: Home, checkpoint: Checkpoint) -> None:
        self._sampler, self._adapter = open_sampler(checkpoint.model, home), adapter_folder(home, checkpoint)
        self.name, self.capable = checkpoint.id, self._sampler.parameters >= CAPABLE_PARAMETERS

    def reply(self, messages: Messages, seed: int, budget: int) -> str:
        prompt = self._sampler.encode_prompt(messages)
        if (budget := min(budget, self._sampler.context_tokens - len(prompt))) < 1:
            return ""
        self._sampler.load(self._adapter)
        return next(self._sampler.sample([Request(prompt, [seed], budget, messages)], 1.0))[0].text
