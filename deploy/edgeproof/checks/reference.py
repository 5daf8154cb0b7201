"""The source model's own outputs, which every result is held against.

Nothing here uses edgeproof's conversion: a fault in it must not reach both sides.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from edgeproof.checks.exact import make_exact, nodes_of
from edgeproof.checks.kernels import KERNELS
from edgeproof.checks.stepwise import Stepwise
from edgeproof.errors import InputError
from edgeproof.graph.session import open_session, runtime_name
from edgeproof.samples.sequences import flattened, gathered
from edgeproof_runners.base import Arrays

if TYPE_CHECKING:
    from edgeproof.sources.source import Source

_ROUNDING = {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}


class Reference:
    """Call it with a sample. It gives the outputs by name, a sequence as NAME_0, NAME_1, ..."""

    def __init__(self, source: Source, pins: Mapping[str, Any]) -> None:
        self._source, self._pins = source, pins
        self._model = model = source.load()
        self.is_quantized = any(node.op_type in _ROUNDING for node in nodes_of(model))
        """Whether the source rounds activations, which turns a last bit into a whole step."""
        self._made_exact = make_exact(model)
        self._is_refused = False
        self._run: Callable[[dict[str, Any]], list[Any]] = self._start

    @property
    def description(self) -> str:
        if (original := self._source.original) and original.run:
            return original.description
        words = f"the source model in {runtime_name()} on the CPU"
        if self._made_exact:
            words += f", with {', '.join(sorted(self._made_exact))} in exact arithmetic"
        if self._is_refused:
            words += ", node by node because it refuses the whole"
            refused = self._stepwise.refused
            for ops, where in (
                (refused - KERNELS.keys(), "ONNX's own evaluator"),
                (refused & KERNELS.keys(), "edgeproof's plain reference"),
            ):
                words += f"; {', '.join(sorted(ops))} in {where}" * bool(ops)
        return words

    def __call__(self, sample: Arrays) -> Arrays:
        original = self._source.original
        run = original.run if original else None
        return run(self._feeds(sample)) if run else self.exported(sample)

    def exported(self, sample: Arrays) -> Arrays:
        """The ONNX graph's outputs, also where the source is a PyTorch model."""
        return flattened(self._source.output_names, self._run(self._feeds(sample)))

    def replay(self, sample: Arrays, given: Arrays, wanted: Sequence[str] = ()) -> Arrays:
        """Any of the source's tensors (by default its outputs), with `given` ones put in."""
        wanted = wanted or self._source.output_names
        return flattened(wanted, self._stepwise(self._feeds(sample) | given, wanted))

    @cached_property
    def _stepwise(self) -> Stepwise:
        onnx.load_external_data_for_model(self._model, str(self._source.path.parent))
        return Stepwise(self._model)

    def _feeds(self, sample: Arrays) -> dict[str, Any]:
        feeds: dict[str, Any] = {}
        for name, declared in self._source.inputs.items():
            if name in self._pins:
                shape = [size if isinstance(size, int) else 1 for size in declared.dims or ()]
                feeds[name] = np.full(shape, self._pins[name], declared.dtype)
            else:
                feeds[name] = gathered(sample, name, declared.containers.count("sequence"))
        return feeds

    def _start(self, feeds: dict[str, Any]) -> list[Any]:
        """The first sample settles how to run: some refusals come only with data."""
        try:
            session = open_session(self._model, self._source.path.parent)
            results = session.run(None, feeds)
        except Exception:  # ONNX Runtime's errors have no common base.
            self._is_refused = True
            self._run = partial(self._stepwise, wanted=self._source.output_names)
            return self._run(feeds)

        def run(feeds: dict[str, Any]) -> list[Any]:
            try:
                return session.run(None, feeds)
            except Exception as error:
                raise InputError(
                    f"the source model fails on a sample: {error}\nCheck the samples' values."
                ) from error

        self._run = run
        return results
