"""A model's tokenizer and chat template, in a form that needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from edgeproof.graph.generation.chat import Chat

_MARK = "EDGEPROOF_PROMPT"


@dataclass(frozen=True)
class Vocabulary:
    chat: Chat
    before: str
    after: str
    """What the source's template puts round a user's first message."""

    @classmethod
    def of(cls, tokenizer: Any) -> "Vocabulary":
        """From a tokenizer of the transformers library."""
        template = tokenizer.get_chat_template() if tokenizer.chat_template else None
        opening, start = _MARK, None
        if template:
            turn = [{"role": "user", "content": _MARK}]
            opening = tokenizer.apply_chat_template(
                turn, add_generation_prompt=True, tokenize=False
            )
        elif tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id:
            start = tokenizer.bos_token_id
        words = {k: str(x) for k, x in tokenizer.special_tokens_map.items() if k.endswith("token")}
        backend = tokenizer.backend_tokenizer
        backend.no_padding()
        backend.no_truncation()
        before, _, after = opening.partition(_MARK)
        return cls(Chat(backend.to_str(), template, words, start), before, after)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.chat.tokenizer)

    def tokens(self, text: str) -> list[int]:
        first = [] if self.chat.start is None else [self.chat.start]
        return [*first, *self._tokenizer.encode(text, add_special_tokens=False).ids]

    def prompt(self, message: str) -> list[int]:
        return self.tokens(self.before + message + self.after)

    def text(self, tokens: Sequence[int], *, with_special: bool = False) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=not with_special))
