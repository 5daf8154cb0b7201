"""A decoder that was exported to ONNX with past and present tensors.

With an empty past and every token at once, it is the graph of a whole context.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgeproof.errors import InputError, listed
from edgeproof.graph.ir import Array
from edgeproof.graph.session import open_session
from edgeproof.profile.generation import Generate
from edgeproof.sources.generator import Generator, as_tokens, context_for
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.source import Source
from edgeproof.sources.vocabulary import Vocabulary
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays
from edgeproof_runners.child import CallFailed, isolated

TOKEN_INPUTS = ("input_ids", "decoder_input_ids", names.TOKENS)
_EXPORT_AGAIN = "Export it with the lengths of the tokens and of the past left open, or use hf:."


def from_onnx(source: Source, asked: Generate) -> Source:
    ports = _Ports.of(source)
    folder = asked.tokenizer or _model_folder(source.path)
    config = _config(folder)
    length = (source.inputs[ports.tokens].dims or (None, None))[-1]
    if isinstance(length, int):
        raise InputError(
            f'{source.name} takes exactly {length} of "{ports.tokens}" at a time, so it cannot '
            f"serve every position\n  {_EXPORT_AGAIN}"
        )
    context = context_for(asked, config.get("max_position_embeddings", config.get("n_positions")))
    whole = load_source(source.path, partial(_over_the_context, ports, context))
    start = [config.get("decoder_start_token_id") or 0]
    sizes = source.main.declared[ports.logits].tensor_type.shape.dim
    generator = Generator(
        context,
        (sizes[-1].dim_value if sizes else 0) or config.get("vocab_size"),
        as_tokens(config.get("eos_token_id")),
        _vocabulary(folder, is_named=bool(asked.tokenizer)),
        lambda _: start,
        _Reader(ports),
        takes_batches=False,
    )
    return replace(whole, generator=generator)


@dataclass(frozen=True)
class _Ports:
    """Each port's part, by the names that Optimum and ONNX Runtime's builder give."""

    source: Source
    tokens: str
    logits: str
    presents: Mapping[str, str]
    """For each past, the output that is the next one."""

    @classmethod
    def of(cls, source: Source) -> "_Ports":
        tokens = [name for name in TOKEN_INPUTS if name in source.inputs]
        logits = [name for name in source.output_names if names.LOGITS in name]
        if not tokens or not logits:
            raise InputError(
                f'generate needs a decoder with the input "input_ids" and the output "logits", but '
                f"{source.name} takes {listed(list(source.inputs))} and gives "
                f"{listed(source.output_names)}"
            )
        made = {_entry(name): name for name in source.output_names if "present" in name}
        pasts = (name for name in source.inputs if "past" in name and _entry(name) in made)
        return cls(source, tokens[-1], logits[0], {name: made[_entry(name)] for name in pasts})

    def steering(self, rows: int, before: int, length: int) -> Arrays:
        """The inputs that only tell where in the sequence a call is."""
        places = np.arange(before, before + length)
        prefix = self.tokens.removesuffix("input_ids") if "input_ids" in self.tokens else ""
        values = {
            f"{prefix}attention_mask": np.ones((rows, before + length)),
            "position_ids": np.tile(places, (rows, 1)),
            "cache_position": places,
            "use_cache_branch": np.array([before > 0]),
        }
        inputs = self.source.inputs
        return {name: x.astype(inputs[name].dtype) for name, x in values.items() if name in inputs}

    def no_past(self, rows: int) -> Arrays:
        found = {}
        for name in self.presents:
            declared = self.source.inputs[name]
            shape = [size if isinstance(size, int) else -1 for size in declared.dims or ()]
            open_axes = [axis for axis, size in enumerate(shape) if size < 0]
            if not open_axes or open_axes == [0]:
                raise InputError(
                    f'"{name}" has a fixed length, so {self.source.name} serves only one '
                    f"position\n  {_EXPORT_AGAIN}"
                )
            for axis in open_axes:
                shape[axis] = 0 if axis == open_axes[-1] else rows
            found[name] = np.zeros(shape, declared.dtype)
        return found


def _entry(name: str) -> str:
    return re.sub(r"past|present|key_values?|[\W_]", "", name)


def _over_the_context(ports: _Ports, context: int, model: onnx.ModelProto) -> None:
    graph, fixed = model.graph, ports.steering(1, 0, context) | ports.no_past(1)
    others = [x for x in graph.input if x.name not in (*fixed, ports.tokens)]
    kind = next(x for x in graph.input if x.name == ports.tokens).type.tensor_type.elem_type
    nodes = [
        onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
        for name, array in fixed.items()
    ]
    if ports.tokens != names.TOKENS:
        nodes.append(onnx.helper.make_node("Identity", [names.TOKENS], [ports.tokens]))
    for node in reversed(nodes):
        graph.node.insert(0, node)
    if ports.logits != names.LOGITS:
        graph.node.append(onnx.helper.make_node("Identity", [ports.logits], [names.LOGITS]))
    inputs = [onnx.helper.make_tensor_value_info(names.TOKENS, kind, (1, context)), *others]
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(inputs)
    graph.output.append(onnx.ValueInfoProto(name=names.LOGITS))


class _Reader:
    """The export as it was meant to run. With no past, it reads every token again."""

    def __init__(self, ports: _Ports) -> None:
        self._ports = ports

    @cached_property
    def _session(self) -> Any:
        source = self._ports.source
        return open_session(source.load(), source.path.parent)

    def begin(self, tokens: Array, encoded: Arrays) -> Array:
        self._state, self._tokens = encoded | self._ports.no_past(len(tokens)), tokens[:, :0]
        return self._read(tokens)

    def advance(self, tokens: Array) -> Array:
        return self._read(tokens[:, None])

    def _read(self, tokens: Array) -> Array:
        ports = self._ports
        before = self._tokens.shape[1] if ports.presents else 0
        self._tokens = np.concatenate([self._tokens, tokens], axis=1)
        new = self._tokens[:, before:].astype(ports.source.inputs[ports.tokens].dtype)
        feeds = self._state | ports.steering(len(new), before, new.shape[1]) | {ports.tokens: new}
        try:
            logits, *presents = self._session.run([ports.logits, *ports.presents.values()], feeds)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise InputError(
                f"{ports.source.name} fails on {new.shape[1]} tokens after {before}: {error}\n"
                f"  {_EXPORT_AGAIN}"
            ) from error
        # A merged export gives nothing for a cross-attention's past after the first call.
        self._state |= {name: x for name, x in zip(ports.presents, presents) if x.size}
        return logits[:, -1].astype(np.float32)


def _model_folder(model: Path) -> Path:
    """A hub repository keeps its exports in a folder below its tokenizer."""
    beside = model.absolute().parent
    is_below = (beside.parent / "tokenizer.json").is_file()
    return beside.parent if is_below and not (beside / "tokenizer.json").is_file() else beside


def _config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for path in (folder / "config.json", folder / "generation_config.json"):
        try:
            config |= json.loads(path.read_bytes()) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a model's config: {error}") from None
    return config


def _vocabulary(folder: Path, *, is_named: bool) -> Vocabulary | None:
    if not (folder / "tokenizer.json").is_file():
        if is_named:
            raise InputError(f"generate.tokenizer: {folder} holds no tokenizer.json")
        return None
    if not find_spec("transformers"):
        raise InputError("reading a tokenizer needs an extra: pip install 'edgeproof[language]'")
    try:
        return isolated("transformers", read_vocabulary, folder.absolute())
    except CallFailed as error:
        raise InputError(f"{folder}: its tokenizer cannot be loaded: {error}") from None


def read_vocabulary(folder: Path) -> Vocabulary:
    from transformers import AutoTokenizer

    return Vocabulary.of(AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
