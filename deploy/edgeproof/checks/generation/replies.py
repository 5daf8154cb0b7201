"""What the source says."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeproof.graph.ir import Array
from edgeproof.sources.generator import Generator
from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays

_TEMPERATURE = 0.8
_CANDIDATES = 256
_UNFINISHED = "\ufffd"


def encoder_inputs(sample: Arrays) -> Arrays:
    return {name: x for name, x in sample.items() if name not in (names.PROMPT, names.REPLY)}


def greedy(generator: Generator, sample: Arrays, most: int) -> Arrays:
    """Its reply, with the stop token if it came to one, and the logits before each token."""
    prompt = sample[names.PROMPT]
    rows = [generator.reader.begin(prompt[None], encoder_inputs(sample))[0]]
    while len(rows) < min(most, generator.context - len(prompt) + 1):
        if (token := rows[-1].argmax()) in generator.stops:
            break
        rows.append(generator.reader.advance(token[None])[0])
    logits = np.stack(rows)
    return {names.REPLY: logits.argmax(-1).astype(np.int32), names.LOGITS: logits}


def written(generator: Generator, prompts: Sequence[Sequence[int]], length: int) -> Array:
    """A row of text for each prompt. After a stop, a row goes on with another prompt."""
    random = np.random.default_rng(0)

    def batch(rows: Sequence[int]) -> Array:
        given = [list(prompts[row][:length]) for row in rows]
        known = min(map(len, given))
        logits = generator.reader.begin(np.array([own[:known] for own in given]), {})
        for position in range(known, length):
            drawn = (logits / _TEMPERATURE + random.gumbel(size=logits.shape)).argmax(-1)
            for own, token in zip(given, drawn.tolist()):
                if len(own) == position:
                    following = prompts[int(random.integers(len(prompts)))]
                    own += [token, *following] if token in generator.stops else [token]
            logits = generator.reader.advance(np.array([own[position] for own in given]))
        return np.array([own[:length] for own in given])

    every = range(len(prompts))
    return np.vstack([batch(every)] if generator.takes_batches else [batch([i]) for i in every])


def agreement_with(generator: Generator, prompt: Array, text: str, most: int) -> Iterator[bool]:
    """For each token of a reply that is known only as text, whether the source picks it too.

    A text can be cut into tokens in many ways, so the source's likeliest way is taken.
    """
    vocabulary = generator.vocabulary
    assert vocabulary
    said: list[int] = []
    text = text.lstrip()

    def spelled(*more: int) -> str:
        return vocabulary.text([*said, *more], with_special=True).lstrip()

    def fits(token: int) -> bool:
        if token in generator.stops:
            return False
        own = spelled(token)
        whole = own.rstrip(_UNFINISHED)
        rest = text[len(whole) :]
        return text.startswith(whole) and (own == whole or not rest[:1].isascii())

    logits = generator.reader.begin(prompt[None], {})[0]
    while len(said) < most and spelled() != text:
        ranked = np.argsort(-logits)[:_CANDIDATES].tolist()
        token = next(filter(fits, ranked), None)
        yield token == ranked[0]
        if token is None:
            return
        said.append(token)
        logits = generator.reader.advance(np.array([token]))[0]
    if len(said) < most:
        yield logits.argmax() in generator.stops
