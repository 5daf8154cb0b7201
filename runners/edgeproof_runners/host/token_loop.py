"""Generating tokens with the cache left where it is. adb/c/token_loop.c does so on a phone."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgeproof_runners import tokens as names
from edgeproof_runners.base import Arrays, Loop, Timings
from edgeproof_runners.host.compiled import CompiledModel


class TokenLoop:
    def __init__(self, model: CompiledModel, loop: Loop) -> None:
        self._model, self._loop = model, loop
        taken, given = (model.buffers(names.DECODE, side) for side in ("Input", "Output"))
        self._logits = given.pop(names.LOGITS)
        self._context = taken[names.MASK].shape[-1]
        own = (names.TOKENS, names.POSITIONS, names.MASK)
        self._state = {name: buffer for name, buffer in taken.items() if name not in own}
        # A GPU kernel may not write what it reads, so there the cache has two buffers in turn.
        self._spare = given if model.is_for_gpu else {}
        for buffer in self._state.values():
            buffer.write(np.zeros(buffer.shape, buffer.dtype))
        self._inputs = {key: model.buffers(key, "Input", self._state) for key in model.signatures}
        self._by_length = {
            inputs[names.TOKENS].shape[1]: key
            for key, inputs in self._inputs.items()
            if key != names.ENCODE
        }

    def run(self, sample: Arrays) -> Arrays:
        """The logits given the source's reply so far, and then the model's own reply."""
        prompt, reply = sample[names.PROMPT].tolist(), sample[names.REPLY].tolist()
        start = self._read_prompt(sample)
        given = [prompt[-1], *reply[:-1]]
        logits = [self._decode(token, start + index) for index, token in enumerate(given)]
        own: list[int] = []
        # Up to the first difference the cache holds the model's own reply, so it goes on there.
        for row, wanted in zip(logits, reply):
            own.append(int(row.argmax()))
            if own[-1] != wanted:
                break
        most = min(self._loop.tokens, self._context - start)
        while len(own) < most and own[-1] not in self._loop.stops:
            own.append(int(self._decode(own[-1], start + len(own)).argmax()))
        return {names.LOGITS: np.stack(logits), names.GENERATED: np.array(own, np.int32)}

    def time(self, sample: Arrays, warmup: int, runs: int) -> Timings:
        """Each round reads the prompt and makes its share of the tokens, whatever they say."""
        self._round(sample, warmup)
        share = -(-runs // names.TIMED_ROUNDS)
        rounds = [self._round(sample, share) for _ in range(names.TIMED_ROUNDS)]
        return Timings(
            tuple(ms for times in rounds for ms in times[1:])[:runs],
            first_token_ms=tuple(times[0] for times in rounds),
        )

    def _round(self, sample: Arrays, count: int) -> list[float]:
        marks = [time.perf_counter()]
        start, token = self._read_prompt(sample), int(sample[names.PROMPT][-1])
        for position in range(start, start + count + 1):
            token = int(self._decode(token, min(position, self._context - 1)).argmax())
            marks.append(time.perf_counter())
        return (np.diff(marks) * 1e3).tolist()

    def _read_prompt(self, sample: Arrays) -> int:
        """All but its last token, whose position is returned."""
        if names.ENCODE in self._inputs:
            self._call(names.ENCODE, sample)
        tokens, position = sample[names.PROMPT][:-1].tolist(), 0
        while left := len(tokens) - position:
            # An update that overhung the cache would be moved back, over what is there.
            fitting = sorted(n for n in self._by_length if position + n <= self._context)
            length = next((n for n in fitting if n >= left), fitting[-1])
            self._step(length, tokens[position : position + length], position)
            position += min(length, left)
        return position

    def _decode(self, token: int, position: int) -> NDArray[Any]:
        self._step(1, [token], position)
        return self._logits.read().ravel()

    def _step(self, length: int, tokens: Sequence[int], position: int) -> None:
        places = np.arange(position, position + length, dtype=np.int32)
        mask = np.where(np.arange(self._context) <= places[:, None], 0, names.HIDDEN)
        inputs = {
            names.TOKENS: np.array([[*tokens, *[0] * (length - len(tokens))]], np.int32),
            names.POSITIONS: places,
            names.MASK: mask.astype(np.float32)[None, None],
        }
        self._call(self._by_length[length], inputs)

    def _call(self, signature: str, given: Arrays) -> None:
        for name, buffer in self._inputs[signature].items():
            buffer.write(given[name])
        outputs = self._state | self._spare | {names.LOGITS: self._logits}
        self._model.invoke(signature, self._inputs[signature] | self._state, outputs)
        if signature != names.ENCODE:
            for name, written in self._spare.items():
                self._state[name], self._spare[name] = written, self._state[name]
