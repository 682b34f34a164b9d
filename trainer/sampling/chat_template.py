"""A model's tokenizer and chat template: what every sampler of token ids has in common."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import transformers
from jinja2 import TemplateError

from swe_flywheel.infra.errors import InputError
from swe_flywheel.trainer.sampling.protocol import Message, Tool

_MARK = "f7c1e0a9"


class Template:
    def __init__(self, name: str) -> None:
        self._name, self._tokenizer = name, transformers.AutoTokenizer.from_pretrained(name)
        self._config = transformers.AutoConfig.from_pretrained(name).get_text_config()
        ends = getattr(self._config, "eos_token_id", None)
        with suppress(OSError):
            ends = transformers.GenerationConfig.from_pretrained(name).eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        self.context_tokens: int = getattr(self._config, "max_position_embeddings", 1 << 20)

    def encode_prompt(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        text = self._render(messages, tools)
        if tools and text == self._render(messages):
            raise InputError(f'the chat template of {self._name} takes no tools; set model.actions = "text"')
        return list(self._tokenizer.encode(text, add_special_tokens=not self._tokenizer.chat_template))

    def encode_reply(self, text: str) -> list[int]:
        closing = self._encode(self._after_reply([{"role": "user", "content": "."}]))[:1]
        return [*self._encode(text), *(closing if self._ends.issuperset(closing) else [self._tokenizer.eos_token_id])]

    def encode_answers(self, reply: Sequence[int], answers: Sequence[Message]) -> list[int]:
        """They start with the token that ends a turn, unless the reply has it."""
        tokens = self._encode(self._after_reply(answers))
        return tokens[1:] if self._ends.issuperset(reply[-1:]) and tokens[:1] == list(reply[-1:]) else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _after_reply(self, answers: Sequence[Message]) -> str:
        """From a short exchange, since a template may rewrite the earlier turns of a real one."""
        exchange = [{"role": "user", "content": "."}, {"role": "assistant", "content": _MARK}]
        return self._render([*exchange, *answers]).partition(_MARK)[2]

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> str:
        messages = [one | {"content": self._defused(one["content"])} for one in messages]
        if not self._tokenizer.chat_template:
            return "".join(f"{message['content']}\n\n" for message in messages)
        if messages[0]["role"] == "system" and not self._takes_a_system_message:
            first, second, *later = messages
            messages = [second | {"content": f"{first['content']}\n\n{second['content']}"}, *later]
        options = {"tools": list(tools) or None, "tokenize": False, "add_generation_prompt": True}
        return str(self._tokenizer.apply_chat_template(messages, **options))

    def _defused(self, text: str) -> str:
        """A repository's text must not be able to end the turn."""
        for marker in self._markers:
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return text.encode(errors="replace").decode()

    @cached_property
    def _markers(self) -> list[str]:
        added = (one.content for one in self._tokenizer.added_tokens_decoder.values() if one.special)
        return list(dict.fromkeys([*self._tokenizer.all_special_tokens, *added]))

    @cached_property
    def _takes_a_system_message(self) -> bool:
        messages = [{"role": "system", "content": _MARK}, {"role": "user", "content": "."}]
        with suppress(TemplateError):
            return _MARK in self._tokenizer.apply_chat_template(messages, tokenize=False)
        return False
