"""The prompts that a model generates from: a text file's lines, arrays of tokens, or our own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeproof.errors import InputError, plural
from edgeproof.profile.model import Profile
from edgeproof.samples.arrays import read_numpy
from edgeproof.samples.media import Entry
from edgeproof.samples.opening import entries_of, open_samples, reading
from edgeproof.samples.random import COUNT
from edgeproof.samples.stream import Samples
from edgeproof.sources.generator import Generator
from edgeproof.sources.onnx.past import TOKEN_INPUTS
from edgeproof.sources.source import Source
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays

CHECKED = (
    "Why do leaves change colour in autumn?",
    "Write a polite message that moves a meeting to Friday.",
    "Show a shell command that counts the lines of a file.",
    "A box holds 12 eggs. How many eggs are in 7 boxes?",
)
SEEDS = (
    "Tell a short story about a lighthouse keeper.",
    "Describe how a bicycle's gears work.",
    "Write a JavaScript function that finds the largest number in an array.",
    "Which rivers flow through Germany?",
    "Suggest a simple dinner for four people.",
    "Rewrite this more formally: sorry, can't make it today, car broke down.",
    "What caused the fall of the Roman Empire?",
    "Solve 3x + 5 = 20, step by step.",
    "List five things to pack for a hike.",
    "Who painted the Mona Lisa?",
    "Compare cats and dogs as pets.",
    "What does a vaccine do in the body?",
    "Hello! How are you today?",
    "Write four lines of verse about rain.",
    "Sort a dictionary by its values in Python.",
    "Put this in one sentence: The shop opens at nine. It sells bread. It closes at five.",
)
"""What the source writes calibration text from. None of them is checked."""
_RANDOM_TOKENS = 12


def open_prompts(source: Source, profile: Profile) -> Samples:
    """Each has PROMPT, and an encoder's inputs where there is one."""
    generator = source.generator
    assert generator
    if encoder := {name: x for name, x in source.inputs.items() if name != names.TOKENS}:
        inputs = open_samples(replace(source, inputs=encoder), profile)
        openings: dict[int, Sequence[int]] = {}

        def read(index: int) -> Arrays:
            sample = inputs.read(index)
            if index not in openings:
                openings[index] = generator.opening(sample)
            return sample | _sample(openings[index])

        return replace(inputs, read=read)
    if profile.samples:
        return _from_files(profile.samples, generator)
    prompts = own_prompts(generator, CHECKED)
    kind = "built-in" if generator.vocabulary else "seeded random"
    return Samples(
        plural(len(prompts), f"{kind} prompt"),
        [f"{kind} {number}" for number in range(1, len(prompts) + 1)],
        lambda index: _sample(prompts[index]),
        is_built_in=bool(generator.vocabulary),
    )


def own_prompts(generator: Generator, texts: Sequence[str]) -> list[list[int]]:
    """In a small context, only the end of each."""
    room = generator.context - min(generator.context // 2, 32)
    if generator.vocabulary:
        return [generator.vocabulary.prompt(text)[-room:] for text in texts]
    shape = (max(len(texts), COUNT), min(_RANDOM_TOKENS, room))
    return np.random.default_rng(len(texts)).integers(0, generator.size or 2, shape).tolist()


def _from_files(path: Path, generator: Generator) -> Samples:
    entries, prompts = _entries(path), []
    for entry in entries:
        with reading(entry):
            prompts.append(_tokens(entry, generator, is_message=True))
            if not 0 < len(prompts[-1]) < generator.context:
                raise InputError(
                    f"it has {plural(len(prompts[-1]), 'token')}, and a context of "
                    f"{generator.context} must hold the prompt and a reply. "
                    "Shorten it, or raise generate.context."
                )
    return Samples(
        f"{plural(len(entries), 'prompt')} from {path}",
        [entry.name_within(path) for entry in entries],
        lambda index: _sample(prompts[index]),
        files=tuple(dict.fromkeys(entry.path for entry in entries)),
    )


def read_passages(path: Path, generator: Generator) -> tuple[list[list[int]], tuple[Path, ...]]:
    """Calibration text as it stands, with no template, and its files."""
    entries, passages = _entries(path), []
    for entry in entries:
        with reading(entry):
            passages.append(_tokens(entry, generator, is_message=False))
    return passages, tuple(dict.fromkeys(entry.path for entry in entries))


def _entries(path: Path) -> list[Entry]:
    with reading(path):
        return entries_of(path, ["text"])


def _tokens(entry: Entry, generator: Generator, *, is_message: bool) -> list[int]:
    vocabulary = generator.vocabulary
    if entry.medium == "text":
        if not vocabulary:
            raise InputError(
                "it holds text, but the model has no tokenizer. Name its folder in "
                "generate.tokenizer, or give the tokens as input_ids in .npz files."
            )
        return vocabulary.prompt(entry.text) if is_message else vocabulary.tokens(entry.text)
    arrays = read_numpy(entry.path, TOKEN_INPUTS[0])
    tokens = next((arrays[name] for name in TOKEN_INPUTS if name in arrays), None)
    if tokens is None or tokens.dtype.kind not in "iu" or tokens.size != max(tokens.shape or [1]):
        raise InputError("a prompt is one row of integers, named input_ids")
    mask = arrays.get("attention_mask", np.ones_like(tokens))
    tokens = tokens[mask != 0] if mask.shape == tokens.shape else tokens.ravel()
    if tokens.size and not 0 <= tokens.min() <= tokens.max() < (generator.size or 1 << 31):
        raise InputError(f"it has tokens that are not among the model's {generator.size}")
    return tokens.tolist()


def _sample(prompt: Sequence[int]) -> Arrays:
    return {names.PROMPT: np.array(prompt, np.int32)}
