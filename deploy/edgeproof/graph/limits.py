"""How large a model can be. Each limit is far above real models, and docs/models.md states it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgeproof.errors import InputError
from edgeproof.graph.ir import Array

MAX_FILE_BYTES = 2 << 30
"""Where a protocol buffer ends. External data has no limit."""
MAX_NODES = 200_000
"""In the file, and again once functions are inlined and loops unrolled."""
MAX_NESTING = 30
"""Of functions and subgraphs together."""
MAX_UNROLLED_TRIPS = 1024
MAX_UNROLLED_NODES = 20_000
"""For one loop. Past either, it stays a loop."""
MAX_TRIPS = 1_000_000
"""Of a loop that nothing but its count can end."""
MAX_GROWTH_BYTES = 512 << 20
"""How much larger than its inputs one folded constant can be."""
MAX_FOLDED_BYTES = 1 << 30
"""All folded constants together, beyond a few copies of the weights."""


def too_many_nodes(when: str) -> InputError:
    return InputError(
        f"the model has more than {MAX_NODES:,} nodes {when}, which is the limit. "
        "Split it, or export it with loops in place of repeated steps."
    )


def too_deep() -> InputError:
    return InputError(
        f"functions and subgraphs nest more than {MAX_NESTING} deep, which is the limit. "
        "Export it with its functions inlined, and with none that calls itself."
    )


@dataclass
class Budget:
    """What one preparation has used up."""

    weight_bytes: int = 0
    nodes: int = 0
    folded_bytes: int = 0

    def spend_node(self) -> None:
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise too_many_nodes("once its functions and loops are written out")

    def spend_constant(self, result: Array, operands: Iterable[Array]) -> None:
        """A view of an operand is free, unless it is broadcast to a larger size."""
        if not any(x.nbytes >= result.nbytes and np.may_share_memory(x, result) for x in operands):
            self.folded_bytes += result.nbytes
        if self.folded_bytes > MAX_FOLDED_BYTES + 8 * self.weight_bytes:
            raise InputError(
                f"the constants that the model computes take more than {MAX_FOLDED_BYTES >> 20} "
                "MiB, which is the limit. Check the shapes of the samples and pins."
            )
