"""Encoding conversations with a model's tokenizer and chat template, one turn at a time."""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from swe_flywheel.infra.errors import InputError
from swe_flywheel.infra.text import is_too_deep
from swe_flywheel.trainer.sampling.protocol import THOUGHT_BEGINS, THOUGHT_ENDS, Completion, Message, Tool

_PLACEHOLDER = "f7c1e0a9"
"""A text that can be found again in whatever a template renders."""
_WITHOUT_TOOLS = 'set model.actions = "text", or have a harness offer none'
_ANY_USER_MESSAGE = Message(role="user", content=".")


class ChatTemplate:
    """The encoding methods of `Sampler`. It is the base class of the samplers that work with token ids."""

    def __init__(self, name: str, arguments: Mapping[str, object] | None = None) -> None:
        """`arguments` are more variables for the template, such as `enable_thinking`."""
        import transformers  # It takes seconds, which importing this module should not.

        self._name = name
        self._arguments = dict(arguments or {})
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._config = transformers.AutoConfig.from_pretrained(name).get_text_config()
        ends = getattr(self._config, "eos_token_id", None)
        with suppress(OSError):
            ends = transformers.GenerationConfig.from_pretrained(name).eos_token_id
        if not isinstance(ends, list):
            ends = [ends]
        self._end_tokens = {self._tokenizer.eos_token_id, *ends} - {None}
        self.context_tokens: int = getattr(self._config, "max_position_embeddings", 1 << 20)

    def encode_prompt(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """Encode a conversation up to where the model's reply begins. Raise if the template would drop the tools."""
        text = self._render(messages, tools)
        if tools and text == self._render(messages):
            raise InputError(f"the chat template of {self._name} takes no tools; {_WITHOUT_TOOLS}")
        return list(self._tokenizer.encode(text, add_special_tokens=not self._tokenizer.chat_template))

    def encode_reply(self, text: str) -> list[int]:
        """Encode a reply, with the end token that the template puts after one, or else the tokenizer's own."""
        closing = self._encode(self._text_after_reply([_ANY_USER_MESSAGE]))[:1]
        if not self._end_tokens.issuperset(closing):
            closing = [self._tokenizer.eos_token_id]
        return self._encode(text) + closing

    def encode_answers(self, reply: Sequence[int], answers: Sequence[Message]) -> list[int]:
        """Encode all that lies between `reply` and the next reply, starting with the end token if `reply` lacks it."""
        tokens = self._encode(self._text_after_reply(answers))
        last = list(reply[-1:])
        is_already_ended = self._end_tokens.issuperset(last) and tokens[:1] == last
        return tokens[1:] if is_already_ended else tokens

    def completion(self, tokens: list[int], logprobs: list[float], seconds: float) -> Completion:
        """Describe what was sampled. A thought that the template began, and a limit cut off, is marked as one."""
        text, is_cut_off = self.decode(tokens), not self._end_tokens.issuperset(tokens[-1:])
        if is_cut_off and THOUGHT_ENDS not in text and self._begins_a_thought:
            text = THOUGHT_BEGINS + text
        return Completion(tokens, logprobs, text, seconds, is_cut_off=is_cut_off)

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of these tokens, without the special ones."""
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _text_after_reply(self, answers: Sequence[Message]) -> str:
        """Render what follows a reply. It uses a dummy exchange, since a template may rewrite a real one's turns."""
        exchange = [_ANY_USER_MESSAGE, Message(role="assistant", content=_PLACEHOLDER)]
        return self._render([*exchange, *answers]).partition(_PLACEHOLDER)[2]

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> str:
        """Apply the chat template. If it takes no system message, that text is put before the user's."""
        messages = self._escape_within([_with_parsed_calls(message) for message in messages])
        if not self._tokenizer.chat_template:
            return "".join(f"{message['content']}\n\n" for message in messages)
        options = {"tools": self._escape_within(list(tools)) or None, "tokenize": False, "add_generation_prompt": True}
        try:
            if messages[0]["role"] == "system" and not self._takes_a_system_message:
                system, first, *later = messages
                messages = [_with_content(first, f"{system['content']}\n\n{first['content']}"), *later]
            return str(self._tokenizer.apply_chat_template(messages, **self._arguments | options))
        except Exception as error:  # A template is a program, and a policy may have written the messages.
            raise InputError(f"the chat template of {self._name} refuses these messages: {error}") from error

    def _escape_within(self, document: Any) -> Any:
        """Escape every text of a JSON document."""
        return json.loads(self._escape(json.dumps(document, ensure_ascii=False)))

    def _escape(self, text: str) -> str:
        """Break up special tokens with a space, so that a repository's text cannot end the turn."""
        for token in self._special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text.encode(errors="replace").decode()

    @cached_property
    def _special_tokens(self) -> list[str]:
        added = [token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special]
        return list(dict.fromkeys([*self._tokenizer.all_special_tokens, *added]))

    @cached_property
    def _begins_a_thought(self) -> bool:
        return self._render([_ANY_USER_MESSAGE]).rstrip().endswith(THOUGHT_BEGINS)

    @cached_property
    def _takes_a_system_message(self) -> bool:
        messages = [Message(role="system", content=_PLACEHOLDER), _ANY_USER_MESSAGE]
        with suppress(TemplateError):
            return _PLACEHOLDER in self._tokenizer.apply_chat_template(messages, tokenize=False)
        return False


def _with_content(message: Message, content: str) -> Message:
    changed = message.copy()
    changed["content"] = content
    return changed


def _with_parsed_calls(message: Message) -> Message:
    """Give a message's tool calls their arguments as objects, which templates expect, in place of JSON text."""
    changed = copy.deepcopy(message)
    for call in changed.get("tool_calls", ()):
        if isinstance(function := call.get("function"), dict):
            with suppress(ValueError, TypeError, LookupError, RecursionError):
                if not is_too_deep(arguments := json.loads(function["arguments"])):
                    function["arguments"] = arguments
    return changed
