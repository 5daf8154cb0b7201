"""The fused operators that ONNX Runtime's optimizer and quantizer write, as standard ones.

ONNX cannot infer their types, so they are expanded while the source is traced.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from edgeproof.errors import Unsupported
from edgeproof.graph.build import typed_node
from edgeproof.graph.decompose.contrib import (  # noqa: F401 (importing a family registers it)
    attention,
    fused,
    quantized,
)
from edgeproof.graph.decompose.contrib.table import expands
from edgeproof.graph.ir import Value


def _expand(
    name: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> Sequence[Value]:
    expanded = expands.apply(name, typed_node(name, inputs, attrs, ()))
    results = [expanded] if isinstance(expanded, Value) else expanded
    if len(results) < count:
        raise Unsupported(f"only its first {len(results)} outputs are supported")
    return results


EXPANSIONS = {("com.microsoft", name, ""): _expand for name in expands}
# The optimizer writes this one operator of its own into the standard domain.
EXPANSIONS["", "SimplifiedLayerNormalization", ""] = _expand
