"""A .litertlm bundle in LiteRT-LM, on this host's CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from edgeproof_runners.child import isolated


@dataclass(frozen=True)
class Turn:
    prompt: list[int]
    """The tokens that the bundle's template and tokenizer made of the message."""
    reply: str


def runtime() -> str | None:
    return f"LiteRT-LM {version('litert-lm-api')}" if find_spec("litert_lm") else None


def chat(bundle: Path, messages: Sequence[tuple[str, int]]) -> list[Turn]:
    """A greedy reply of at most so many tokens to each message, in a conversation of its own."""
    return isolated("LiteRT-LM", converse, bundle.resolve(), messages)


def converse(bundle: Path, messages: Sequence[tuple[str, int]]) -> list[Turn]:
    import litert_lm

    backend, greedy = litert_lm.Backend.CPU(thread_count=1), litert_lm.SamplerConfig(top_k=1)
    turns = []
    with litert_lm.Engine(str(bundle), backend, cache_dir=":nocache") as engine:
        start = [] if engine.bos_token_id is None else [engine.bos_token_id]
        for message, most in messages:
            with engine.create_conversation(sampler_config=greedy, max_output_tokens=most) as talk:
                prompt = [*start, *engine.tokenize(talk.render_message_to_string(message))]
                parts = talk.send_message(message).get("content", ())
                turns.append(Turn(prompt, "".join(part["text"] for part in parts)))
    return turns
