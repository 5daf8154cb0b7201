"""Lowerings by operator family. Importing a module enters its operators in the builder's table."""

from edgeproof.targets.litert.lowerings import (
    control,
    dynamic,
    elementwise,
    generation,
    long_tail,
    movement,
    products,
    reductions,
    windows,
)

__all__ = [
    "control",
    "dynamic",
    "elementwise",
    "generation",
    "long_tail",
    "movement",
    "products",
    "reductions",
    "windows",
]
