"""A Hugging Face model over its whole context, and as it runs over its own cache."""

import inspect
from contextlib import suppress
from typing import Any

import torch

from edgeproof.graph.ir import Array
from edgeproof.profile.model import Profile
from edgeproof.sources.generator import as_tokens
from edgeproof.sources.pytorch.child.errors import explained
from edgeproof.sources.pytorch.child.program import Program, to_array, to_tensor
from edgeproof.sources.vocabulary import Vocabulary
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays

_ENCODER_TOKENS = 128
_LIMITS = ("max_target_positions", "max_position_embeddings", "n_positions")


def facts(loaded: Any) -> dict[str, Any] | None:
    """A Generator's fields, and the most positions that the model has."""
    model = getattr(loaded, "model", None)
    if model is None or not model.can_generate():
        return None
    config, tokenizer = model.config.get_text_config(decoder=True), None
    with explained("its tokenizer cannot be loaded"), suppress(OSError):
        tokenizer = loaded.tokenizer
    stops = as_tokens(model.generation_config.eos_token_id)
    vocabulary = None
    if tokenizer is not None and tokenizer.is_fast:
        stops += as_tokens(tokenizer.eos_token_id)
        with explained("its chat template fails"):
            vocabulary = Vocabulary.of(tokenizer)
    return {
        "limit": next(filter(None, (getattr(config, key, None) for key in _LIMITS)), None),
        "size": config.vocab_size,
        "stops": tuple(dict.fromkeys(stops)),
        "vocabulary": vocabulary,
    }


class _Whole(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, **encoded: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self.model(**encoded, **{_token_input(self.model): tokens}, use_cache=False)
        return {names.LOGITS: result.logits}


def _token_input(model: Any) -> str:
    return "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"


def over_the_context(loaded: Any, profile: Profile, context: int) -> Program:
    inputs = {names.TOKENS: torch.zeros((1, context), dtype=torch.int64)}
    if loaded.model.config.is_encoder_decoder:
        plain = loaded.program(profile)
        sizes = {"sequence_length": _ENCODER_TOKENS} | profile.pins
        for name, example in plain.examples.items():
            for axis, dimension in plain.axes.get(name, {}).items():
                size = sizes.get(dimension, example.shape[axis])
                example = example.take(range(size), axis, mode="wrap")  # type: ignore[arg-type]
            inputs |= {} if name.startswith("decoder_") else {name: to_tensor(example)}
    return Program(_Whole(loaded.model), kwargs=inputs, outputs=(names.LOGITS,))


def opening(loaded: Any, encoded: Arrays) -> list[int]:
    """What the model's own `generate` starts the decoder with, such as a language and a task."""
    seen: list[torch.Tensor] = []
    hook = loaded.model.register_forward_pre_hook(
        lambda _, __, named: seen.append(named["decoder_input_ids"]), with_kwargs=True
    )
    with hook, explained("it cannot generate from a sample"):
        inputs = {name: to_tensor(x) for name, x in encoded.items()}
        loaded.model.generate(**inputs, max_new_tokens=1, num_beams=1, do_sample=False)
    return max(seen, key=lambda tokens: tokens.shape[1])[0].tolist()


def begin(loaded: Any, tokens: Array, encoded: Arrays) -> Array:
    loaded.state = {name: to_tensor(x) for name, x in encoded.items()}
    return _read(loaded, tokens)


def advance(loaded: Any, tokens: Array) -> Array:
    return _read(loaded, tokens[:, None])


def _read(loaded: Any, tokens: Array) -> Array:
    model, state = loaded.model, loaded.state
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        state["logits_to_keep"] = 1
    with torch.no_grad(), explained("it fails on a prompt"):
        result = model(**state, **{_token_input(model): to_tensor(tokens).long()}, use_cache=True)
        state["past_key_values"] = result.past_key_values
    if model.config.is_encoder_decoder:
        state["encoder_outputs"] = (result.encoder_last_hidden_state,)
    return to_array(result.logits[:, -1])
