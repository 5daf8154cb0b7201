"""ONNX Runtime's fused operators and `ai.onnx.ml`'s classical models, as standard operators.

They are expanded while the source is traced, which also gives their results' types.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from edgeproof.errors import Unsupported
from edgeproof.graph.build import typed_node
from edgeproof.graph.decompose.contrib import (  # noqa: F401 (importing a family registers it)
    attention,
    blocks,
    classical,
    fused,
    quantized,
    trees,
)
from edgeproof.graph.decompose.contrib.table import expands, expands_classical
from edgeproof.graph.decompose.nms import EFFICIENT_NMS, typed_efficient_nms
from edgeproof.graph.dispatch import Table
from edgeproof.graph.ir import Value


def _expand(
    table: Table, name: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
) -> Sequence[Value]:
    try:
        expanded = table.apply(name, typed_node(name, inputs, attrs, ()))
    # No schema has checked these nodes, so this is where a malformed one shows.
    except (LookupError, ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise Unsupported(
            "its attributes and inputs are incomplete, or do not fit together",
            "Export the model again.",
        ) from error
    results = [expanded] if isinstance(expanded, Value) else expanded
    if len(results) < count:
        raise Unsupported(f"only its first {len(results)} outputs are supported")
    return results


_plugins = Table({EFFICIENT_NMS: typed_efficient_nms})
EXPANSIONS = {
    (domain, name, ""): partial(_expand, table)
    for domain, table in (
        ("com.microsoft", expands),
        ("ai.onnx.ml", expands_classical),
        ("TRT", _plugins),
        ("", _plugins),
    )
    for name in table
}
# The optimizer writes this one operator of its own into the standard domain.
EXPANSIONS["", "SimplifiedLayerNormalization", ""] = partial(_expand, expands)
